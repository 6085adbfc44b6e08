package train

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// An Evaluation is the loss on held-out data after a number of steps.
type Evaluation struct {
	Step int          `json:"step"`
	Loss rundir.Float `json:"eval_loss"`
}

// Evaluations are all of a run's, in order of step.
type Evaluations []Evaluation

// sound reports whether a run that has taken so many steps could have made them.
func (all Evaluations) sound(steps int) bool {
	previous := -1
	for _, e := range all {
		if e.Step <= previous || e.Step > steps {
			return false
		}
		previous = e.Step
	}
	return true
}

// evaluationDue reports whether one follows the latest step. That of the last waits until the weights are saved.
func (r *rank) evaluationDue() bool {
	step, every := r.latest.Number, r.task.EvalEvery
	return r.learner.Evaluate != nil && every > 0 && step%every == 0 && step < r.Plan.Steps
}

// evaluate scores the weights as they are. The result replaces an earlier one of the same step.
func (r *rank) evaluate(ctx context.Context) (*rundir.Float, error) {
	defer r.untimed()()
	loss, err := r.learner.Evaluate(ctx)
	if err != nil || !r.leads() {
		return nil, err
	}
	e := Evaluation{r.latest.Number, rundir.Float(loss)}
	*r.task.Evaluations = append(slices.DeleteFunc(*r.task.Evaluations, func(old Evaluation) bool { return old.Step == e.Step }), e)
	r.notef("eval_loss %.4f after %d %s", loss, e.Step, english.PluralWord(e.Step, "step", ""))
	return &e.Loss, nil
}

// evaluateFirst makes the evaluation that goes before the steps: the run's first, or one that was due after a step that
// has ceased to be the last.
func (r *rank) evaluateFirst(ctx context.Context) error {
	step := r.latest.Number
	if r.learner.Evaluate == nil || step == r.Plan.Steps {
		return nil
	}
	if made := *r.task.Evaluations; len(made) > 0 && (!r.evaluationDue() || made[len(made)-1].Step == step) {
		return nil
	}
	loss, err := r.evaluate(ctx)
	if err != nil || step == 0 || !r.leads() {
		return err
	}
	defer r.untimed()()
	return r.dir.Amend(step, *loss)
}

// collapseBy is a fall of 20 points, however the two accuracies were rounded.
const collapseBy = 0.2 - 1e-9

// A Watch follows a probe's accuracy from epoch to epoch, for --early-stop.
type Watch struct {
	Epoch    int      `json:"kept_epoch"` // the last good one, whose weights are in the run's folder
	Accuracy float64  `json:"kept_accuracy"`
	FellTo   *float64 `json:"fell_to,omitzero"` // in the epoch after, if that was a collapse
}

// Collapsed reports whether the run has stopped early.
func (w *Watch) Collapsed() bool { return w.FellTo != nil }

// observe takes the accuracy at the end of the next epoch. The first is never a collapse.
func (w *Watch) observe(accuracy float64) {
	if w.Accuracy-accuracy >= collapseBy {
		w.FellTo = &accuracy
	} else {
		w.Epoch, w.Accuracy = w.Epoch+1, accuracy
	}
}

// checkWatch says why the run cannot go on from the watch in its checkpoint, if it cannot.
func (r *Run) checkWatch(w *Watch) error {
	switch plan, kept := r.Plan, w.Epoch*r.Plan.Samples; {
	case w.Epoch < 0 || w.Epoch > plan.From.Samples/plan.Samples || w.Accuracy < 0 || w.Accuracy > 1:
		return errDamaged
	case kept > 0 && kept < plan.From.Samples && !rundir.Has(r.Out, rundir.Weights, rundir.Shelved):
		return fmt.Errorf("--early-stop kept the weights of epoch %d in %s, which is gone", w.Epoch, rundir.Weights)
	}
	return nil
}

// judgeEpoch probes the weights at the end of an epoch, and saves them unless they have collapsed. The verdict goes into a
// checkpoint first. So wherever a run is killed, the file holds the weights that its checkpoint names, or else the
// checkpoint itself does, and the resumed run comes here to write them.
func (r *rank) judgeEpoch(ctx context.Context) error {
	if r.learner.Probe == nil || r.samples == 0 || r.samples%r.Plan.Samples != 0 || r.watch.Collapsed() {
		return nil
	}
	if r.watch.Epoch < r.samples/r.Plan.Samples {
		err := r.probe(ctx)
		if err == nil && r.saving() {
			err = r.trySave(ctx, true)
		}
		if err != nil || r.watch.Collapsed() {
			return err
		}
	}
	return r.saveWeights(ctx)
}

// judgeCut is judgeEpoch for the part of an epoch that --steps ends in, if any. A run that is continued must know nothing
// of it, so no checkpoint gets the verdict, and the weights of the last whole epoch are kept too.
func (r *rank) judgeCut(ctx context.Context) error {
	if r.samples%r.Plan.Samples == 0 || r.watch.Collapsed() {
		return nil
	}
	shelve := r.saving() && r.watch.Epoch > 0
	if err := r.probe(ctx); err != nil || r.watch.Collapsed() {
		return err
	}
	if err := r.checkDivergence(ctx); err != nil {
		return err
	}
	if shelve && r.leads() {
		if err := r.dir.Shelve(); err != nil {
			return err
		}
	}
	return r.saveWeights(ctx)
}

func (r *rank) probe(ctx context.Context) error {
	defer r.untimed()()
	accuracy, err := r.learner.Probe(ctx)
	if r.watch.observe(accuracy); r.leads() {
		*r.task.Watch = r.watch
	}
	return err
}

// Batches cuts so many samples into batches in order, deals those out to a group's ranks in turn, and yields this rank's.
func Batches(group comm.Group, samples, size int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		inOrder := Plan{inOrder: true}
		for lo := group.Rank() * size; lo < samples; lo += group.Size() * size {
			if !yield(inOrder.samples(0, lo, min(lo+size, samples))) {
				return
			}
		}
	}
}
