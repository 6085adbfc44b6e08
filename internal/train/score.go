package train

import (
	"context"
	"fmt"
	"iter"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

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
