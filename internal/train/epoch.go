package train

import (
	"cmp"

	"github.com/zeroshard/zeroshard/internal/rundir"
)

// An Epoch sums up the steps of one epoch. Its means are over samples, or a language model's tokens.
type Epoch struct {
	Number   int
	Loss     float64
	Accuracy *float64 // of a classifier
	Skipped  int
	Seconds  float64
}

type epochTally struct {
	sums    Epoch
	samples float64
}

func (t *epochTally) add(step rundir.Step, samples float64) {
	t.sums.Number = step.Epoch
	t.sums.Seconds += step.Seconds
	if step.Skipped {
		t.sums.Skipped++
	}
	t.samples += samples
	t.sums.Loss += float64(step.Loss) * samples
	if step.Accuracy != nil {
		t.sums.Accuracy = cmp.Or(t.sums.Accuracy, new(float64))
		*t.sums.Accuracy += float64(*step.Accuracy) * samples
	}
}

// end returns the epoch so far, and begins another.
func (t *epochTally) end() Epoch {
	epoch := t.sums
	epoch.Loss /= t.samples
	if epoch.Accuracy != nil {
		*epoch.Accuracy /= t.samples
	}
	*t = epochTally{}
	return epoch
}
