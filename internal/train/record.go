package train

import (
	"time"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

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

// record completes and writes a step's line, whose loss is a mean over count samples or tokens. Rank 0 has sent
// so many bytes in all.
func (r *Run) record(step Step, line rundir.Step, count float64, sent int64) error {
	now, memory := time.Now(), r.machine.pools.stats()
	line.Step, line.Epoch, line.Seconds = step.Number, step.Epoch, now.Sub(r.stepped).Seconds()
	line.DeviceBytes, line.HostBytes, line.DiskBytes = memory.Device.Held, memory.Host.Held, memory.Disk.Held
	line.SentBytes = sent - r.sent
	r.stepped, r.sent = now, sent
	s := &r.state
	s.Position = Position{step.Number, s.Samples + step.Samples}
	s.SentBytes += line.SentBytes
	s.TrainSeconds += line.Seconds
	if line.Skipped {
		r.skipped++
		r.skips++
	} else {
		r.skips = 0
	}
	r.progress.Step(line)
	if s.Epoch.add(line, count); step.EndsEpoch || step.Number == r.Plan.Steps {
		r.progress.Epoch(s.Epoch.upTo(line))
	}
	if step.EndsEpoch {
		s.Epoch = epochTally{}
	}
	if err := r.dir.Log(line); err != nil || step.Number < r.Plan.Steps {
		return err
	}
	return checkEnd(step.Number, r.skips, r.Plan.StepsPerEpoch)
}
