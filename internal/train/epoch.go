package train

import "github.com/zeroshard/zeroshard/internal/train/rundir"

// An Epoch sums up the steps of one epoch. Its means are over samples, or a language model's tokens.
type Epoch struct {
	Number   int
	Loss     float64
	Accuracy *float64 // of a classifier
	Skipped  int
	Seconds  float64
}

// An epochTally holds sums over the steps of the epoch so far.
type epochTally struct {
	Count   float64      `json:"count"` // of samples or tokens
	Loss    rundir.Float `json:"loss"`
	Correct rundir.Float `json:"correct"`
	Skipped int          `json:"skipped"`
	Seconds float64      `json:"seconds"`
}

func (t *epochTally) add(step rundir.Step, count float64) {
	t.Count += count
	t.Loss += step.Loss * rundir.Float(count)
	t.Seconds += step.Seconds
	if step.Skipped {
		t.Skipped++
	}
	if step.Accuracy != nil {
		t.Correct += *step.Accuracy * rundir.Float(count)
	}
}

// upTo returns the epoch as far as the step that was added last.
func (t *epochTally) upTo(step rundir.Step) Epoch {
	epoch := Epoch{Number: step.Epoch, Loss: float64(t.Loss) / t.Count, Skipped: t.Skipped, Seconds: t.Seconds}
	if step.Accuracy != nil {
		epoch.Accuracy = new(float64(t.Correct) / t.Count)
	}
	return epoch
}
