package train

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/zero"
)

// A rank is one rank's part in a run.
type rank struct {
	*Run
	Worker
	learner Learner

	latest      Step // that was taken
	evaluations Evaluations
	samples     int  // that the steps so far have taken
	skips       int  // the latest steps, that were all skipped
	keptStep    int  // whose weights a verdict last kept, or 0
	ended       bool // early, by a verdict
	firstLoss   *float64
	baseline    float64 // see measureBaseline
	checked     bool    // checkDivergence has passed the weights as they are
	saveDue     bool    // but is put off until a step is not skipped
	autosave    autosave
}

// leads reports whether this is the rank that writes and reports.
func (r *rank) leads() bool { return r.Group.Rank() == 0 }

// firstInProcess is true of one rank in each process.
func (r *rank) firstInProcess() bool { return r.Group.Rank() == r.Processes.Rank() }

// train is the loop. Every rank runs it, and all that it calls is collective.
func (r *rank) train(ctx context.Context) error {
	if err := r.start(ctx); err != nil {
		return err
	}
	if err := r.measureBaseline(ctx); err != nil {
		return err
	}
	if err := r.evaluateFirst(ctx); err != nil {
		return err
	}
	if err := r.adopt(ctx); err != nil {
		return err
	}

	r.holdStop(true)
	if err := r.steps(ctx); err != nil {
		return r.rescueKept(ctx, err)
	}
	r.holdStop(false)
	return r.evaluateLast(ctx)
}

// steps takes all that are left, and writes the weights.
func (r *rank) steps(ctx context.Context) error {
	for step := range r.Plan.For(r.Group.Rank()) {
		if r.ended {
			break
		}
		if err := r.step(ctx, step); err != nil {
			return err
		}
	}
	return r.keepWeights(ctx)
}

// start gives the rank its weights and its learner. It touches the run's folder only if every rank has its weights.
func (r *rank) start(ctx context.Context) (err error) {
	if r.task.Evaluations != nil {
		r.evaluations = slices.Clone(*r.task.Evaluations)
	}
	if r.resumed != nil {
		if err := r.load(ctx); err != nil {
			return err
		}
		r.skips, r.keptStep, r.ended = r.resumed.Skips, r.task.KeptStep, r.task.Ended
	}
	unshared := []float64{vote(!r.leads() && r.firstInProcess() && !rundir.Claimed(r.Out))}
	if err := r.Group.Sum(ctx, unshared); err != nil {
		return err
	}
	if r.leads() {
		if err := r.startFolder(); err != nil {
			return err
		}
		if unshared[0] > 0 {
			r.notef("Warning: the run cannot save checkpoints, since not all ranks see %s.", r.Out)
		} else if r.SaveEvery == 0 {
			r.autosave = newAutosave(ctx, r.checkpointBytes())
		}
		r.progress.Start(r.Plan, r.machine.Sizes)
		r.stepped, r.sent = time.Now(), r.Group.Sent()
	}
	if r.learner, err = r.task.Bind(r.Worker); err != nil {
		return err
	}
	return r.inherit()
}

// step learns from a step's samples, updates the weights, and saves a checkpoint if one is due. If any rank has been
// asked to stop, it saves and then fails on all.
func (r *rank) step(ctx context.Context, step Step) error {
	if err := r.read(ctx, step); err != nil {
		return err
	}
	tally, err := r.learner.Learn(ctx, step)
	if err != nil {
		return err
	}
	if r.task.OmitsSources && step.Number == r.Plan.From.Step+1 && step.Number < r.Plan.Steps {
		if err := r.checksumBase(ctx); err != nil {
			return err
		}
	}
	sums := []float64{tally.Loss, tally.Correct, tally.Tokens, vote(r.stop.wanted()), vote(r.wantsAutosave())}
	if err := r.Group.Sum(ctx, sums); err != nil {
		return err
	}
	stops, autosaves, last := sums[3] > 0, sums[4] > 0, step.Number == r.Plan.Steps
	r.latest, r.samples, r.checked = step, r.samples+step.Samples, false
	r.saveDue = r.saveDue || r.SaveEvery > 0 && step.Number%r.SaveEvery == 0

	skipped, err := r.update(ctx, Tally{sums[0], sums[1], sums[2]}, last || stops || r.saveDue || autosaves)
	last = last || r.ended
	switch {
	case err != nil:
		return err
	case stops:
		return r.saveAndStop(ctx)
	case r.saveDue && !skipped, r.saving() && last:
		r.saveDue = false
		return r.trySave(ctx, true)
	case autosaves && !skipped && !last:
		return r.trySave(ctx, false)
	}
	return nil
}

// update steps the engine, evaluates or watches if that is due, and records the latest step with the tally of all ranks. Updates
// may run behind the engine's Step and belong in the time of training, so it waits for them before any pause.
func (r *rank) update(ctx context.Context, tally Tally, pauses bool) (skipped bool, _ error) {
	lossScale, evaluates, watches := r.Engine.LossScale(), r.evaluationDue(), r.watchDue()
	result, err := r.Engine.Step(ctx)
	if err != nil && !errors.Is(err, zero.ErrDiverged) {
		return false, err
	}
	if pauses || evaluates || watches {
		if err := r.Engine.Wait(ctx); err != nil {
			return false, err
		}
	}
	count := cmp.Or(tally.Tokens, float64(r.latest.Samples))
	line := rundir.Step{
		Loss: rundir.Float(tally.Loss / count), Tokens: int64(tally.Tokens), Skipped: result.Skipped,
		GradNorm: rundir.Float(result.GradNorm), LR: rundir.Float(result.LR), LossScale: rundir.Float(lossScale),
	}
	if r.firstLoss == nil && line.Loss.Finite() {
		r.firstLoss = new(max(float64(line.Loss), r.baseline))
	}
	if line.Tokens == 0 {
		line.Accuracy = new(rundir.Float(tally.Correct / count))
	}
	if evaluates && err == nil {
		line.EvalLoss, err = r.evaluate(ctx)
	}
	if watches && err == nil {
		line.PGDAccuracy, err = r.watch(ctx)
	}
	if r.leads() {
		r.state.FirstLoss = r.firstLoss
		err = cmp.Or(err, r.record(r.latest, line, count, r.Group.Sent()))
	}
	if r.skips++; !result.Skipped {
		r.skips = 0
	}
	if err == nil && r.latest.Number == r.Plan.Steps {
		err = checkEnd(r.Plan.Steps, r.skips, r.Plan.StepsPerEpoch)
	}
	return result.Skipped, err
}

// keepWeights leaves the run's final weights in its folder. A checkpoint that nobody asked for then goes, since it is
// older than they are.
func (r *rank) keepWeights(ctx context.Context) error {
	if !r.ended {
		if err := r.saveWeights(ctx); err != nil {
			return err
		}
	}
	if !r.leads() {
		return nil
	}
	if !r.saving() {
		if err := r.dir.RemoveCheckpoint(); err != nil {
			return err
		}
	}
	r.progress.Trained(r.Out)
	return nil
}

// holdStop says whether a request to stop must wait for the end of a step, since work would otherwise be lost.
func (r *rank) holdStop(held bool) {
	if r.firstInProcess() {
		r.stop.set(&r.stop.held, held)
	}
}

// untimed leaves the time until done is called, and the bytes that are sent meanwhile, out of every step's.
func (r *rank) untimed() (done func()) {
	start, sent := time.Now(), r.Group.Sent()
	return func() {
		if r.leads() {
			r.stepped = r.stepped.Add(time.Since(start))
			r.sent += r.Group.Sent() - sent
		}
	}
}

// vote returns what a rank adds to a sum that counts the ranks of which something is true.
func vote(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
