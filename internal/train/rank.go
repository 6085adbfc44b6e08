package train

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/zero"
)

// A Rank is one rank's part in a run.
type Rank struct {
	Worker
	// Places, unless it is nil, returns Work.PlaceBytes of state for each of the rank's first slots, which are its places
	// in a step. After resuming, [Rank.Inherit] hands them back.
	Places func() []byte
	// Forward must be set before the first step.
	Forward Forward

	run       *Run
	latest    Step // that was committed
	firstLoss *float64
	surveyed  float64 // the loss that Survey found
	checked   bool    // CheckDivergence has passed the weights as they are
	saveDue   bool    // but is put off until a step is not skipped
	autosave  autosave
}

// A Tally holds sums over a rank's samples. A classifier counts those that it got right; a language model counts the
// tokens that it predicted, and its loss is a mean over those.
type Tally struct{ Loss, Correct, Tokens float64 }

// Leads reports whether this is the rank that writes and reports.
func (r *Rank) Leads() bool { return r.Group.Rank() == 0 }

// speaksForProcess is true of one rank in each process.
func (r *Rank) speaksForProcess() bool { return r.Group.Rank() == r.run.Settings.Crew.Rank() }

// Lead lends the run's folder to write, on the leading rank.
func (r *Rank) Lead(write func(*rundir.Dir) error) error {
	if !r.Leads() {
		return nil
	}
	return write(r.run.dir)
}

// Steps yields the rank's part in each step that is left. From here until Trained, a request to stop waits for a Commit.
func (r *Rank) Steps() iter.Seq[Step] {
	if r.speaksForProcess() {
		r.run.stop.hold(true)
	}
	return r.run.Plan.For(r.Group.Rank())
}

// Trained says that the steps are over and the weights are saved, so that stopping would lose nothing. A checkpoint
// that nobody asked for goes, since it is older than they are.
func (r *Rank) Trained() error {
	if r.Leads() && !r.run.Settings.Saving() {
		if err := r.run.dir.RemoveCheckpoint(); err != nil {
			return err
		}
	}
	if r.Leads() {
		r.run.progress.Trained(r.run.Settings.Out)
	}
	if r.speaksForProcess() {
		r.run.stop.hold(false)
	}
	return nil
}

// Commit ends a step whose passes are done: it updates the weights, records the step, and saves a checkpoint if one is
// due. If evaluate is not nil, it gives the step's eval_loss after the update. If any rank has been asked to stop,
// Commit saves and then fails on all. It is collective.
func (r *Rank) Commit(ctx context.Context, step Step, tally Tally, evaluate func() (float64, error)) error {
	sums := []float64{tally.Loss, tally.Correct, tally.Tokens, r.run.stop.votes(), r.autosaveVotes()}
	if err := r.Group.Sum(ctx, sums); err != nil {
		return err
	}
	stops, autosaves, last := sums[3] > 0, sums[4] > 0, step.Number == r.run.Plan.Steps
	r.saveDue = r.saveDue || r.run.due(step.Number)
	skipped, err := r.update(ctx, step, Tally{sums[0], sums[1], sums[2]}, stops || r.saveDue || autosaves, evaluate)
	switch {
	case err != nil:
		return err
	case stops:
		return r.saveAndStop(ctx)
	case r.saveDue && (!skipped || last):
		r.saveDue = false
		return r.Checkpoint(ctx)
	case autosaves && !skipped && !last:
		return r.saveIfPossible(ctx)
	}
	return nil
}

// update takes the tally of all ranks.
func (r *Rank) update(ctx context.Context, step Step, tally Tally, saves bool, evaluate func() (float64, error)) (skipped bool, _ error) {
	r.latest, r.checked = step, false
	lossScale := r.Engine.LossScale()
	result, err := r.Engine.Step(ctx)
	if err != nil && !errors.Is(err, zero.ErrDiverged) {
		return false, err
	}
	if step.Number == r.run.Plan.Steps || saves || evaluate != nil { // Updates may run behind Step, and belong in the time of training.
		if err := r.Engine.Wait(ctx); err != nil {
			return false, err
		}
	}
	count := cmp.Or(tally.Tokens, float64(step.Samples))
	line := rundir.Step{
		Loss: rundir.Float(tally.Loss / count), Tokens: int64(tally.Tokens), Skipped: result.Skipped,
		GradNorm: rundir.Float(result.GradNorm), LR: rundir.Float(result.LR), LossScale: rundir.Float(lossScale),
	}
	if r.firstLoss == nil && line.Loss.Finite() {
		r.firstLoss = new(max(float64(line.Loss), r.surveyed))
	}
	if line.Tokens == 0 {
		line.Accuracy = new(rundir.Float(tally.Correct / count))
	}
	if evaluate != nil && err == nil {
		err = r.Untimed(func() error {
			loss, err := evaluate()
			if err == nil {
				line.EvalLoss = new(rundir.Float(loss))
			}
			return err
		})
	}
	if r.Leads() {
		r.run.state.FirstLoss = r.firstLoss
		err = cmp.Or(err, r.run.record(step, line, count, r.Group.Sent()))
	}
	return result.Skipped, err
}

// Untimed calls work, and leaves the time that it takes, and the bytes that it sends, out of every step's.
func (r *Rank) Untimed(work func() error) error {
	start, sent := time.Now(), r.Group.Sent()
	err := work()
	if r.Leads() {
		r.run.stepped = r.run.stepped.Add(time.Since(start))
		r.run.sent += r.Group.Sent() - sent
	}
	return err
}

// SaveWeights replaces a file of the run with what write produces, on the leading rank. It fails if the weights have
// diverged. It is collective.
func (r *Rank) SaveWeights(ctx context.Context, name string, write func(io.Writer) error) error {
	if err := r.CheckDivergence(ctx); err != nil {
		return err
	}
	if err := r.Lead(func(dir *rundir.Dir) error { return dir.Write(name, write) }); err != nil {
		return err
	}
	return r.Group.Sum(ctx, nil) // The other ranks serve their shards while they wait here.
}
