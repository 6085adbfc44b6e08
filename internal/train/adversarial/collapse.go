package adversarial

import (
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// FGSM training can suddenly overfit to its own attack, and lose to any stronger one. A short PGD on a fixed
// sample of the training images shows it.
const (
	probeImages = 200
	probeSteps  = 5
	collapseBy  = 0.2 - 1e-9 // 20 points, however the two accuracies were rounded
)

// A collapseWatch follows the probe's accuracy from epoch to epoch. It is the trainer's part of a checkpoint.
type collapseWatch struct {
	Epoch    int      `json:"kept_epoch"` // the last good one, whose weights are in the run's folder
	Accuracy float64  `json:"kept_accuracy"`
	FellTo   *float64 `json:"fell_to,omitzero"` // in the epoch after, if that was a collapse
}

// observe takes the accuracy at the end of the next epoch. The first is never a collapse.
func (w *collapseWatch) observe(accuracy float64) {
	if w.Accuracy-accuracy >= collapseBy {
		w.FellTo = &accuracy
	} else {
		w.Epoch, w.Accuracy = w.Epoch+1, accuracy
	}
}

func (w *collapseWatch) collapsed() bool { return w.FellTo != nil }

func (w *collapseWatch) String() string {
	return fmt.Sprintf("Stopped early: PGD-%d accuracy fell from %.1f%% to %.1f%% in epoch %d. Keeping the weights of epoch %d.",
		probeSteps, 100*w.Accuracy, 100**w.FellTo, w.Epoch+1, w.Epoch)
}

// A watchState is the watch as a run's state.
type watchState struct {
	collapseWatch
	run *train.Run
}

func (w *watchState) Resumable(plan train.Plan) error {
	switch kept := w.Epoch * plan.Samples; {
	case w.Epoch < 0 || w.Epoch > plan.From.Samples/plan.Samples || w.Accuracy < 0 || w.Accuracy > 1:
		return train.ErrDamaged
	case kept > 0 && kept < plan.From.Samples && !w.run.Has(rundir.Weights, rundir.Shelved):
		return fmt.Errorf("--early-stop kept the weights of epoch %d in %s, which is gone", w.Epoch, rundir.Weights)
	}
	return nil
}

// watchedLoop takes steps until one ends an epoch in collapse, and saves the weights after each good epoch.
func (t *trainer) watchedLoop(ctx context.Context) error {
	at := t.run.Plan.From.Samples
	if err := t.checkEpoch(ctx, at); err != nil || t.watch.collapsed() {
		return err
	}
	for step := range t.rank.Steps() {
		if err := t.step(ctx, step); err != nil {
			return err
		}
		at += step.Samples
		if err := t.checkEpoch(ctx, at); err != nil || t.watch.collapsed() {
			return err
		}
	}
	if at%t.train.Len() == 0 {
		return nil
	}
	return t.checkCut(ctx)
}

// checkEpoch judges the weights if so many samples end an epoch, and saves them unless they have collapsed. The verdict
// goes into a checkpoint first. So wherever a run is killed, the file holds the weights that its checkpoint names, or
// else the checkpoint itself does, and the resumed run comes here to write them.
func (t *trainer) checkEpoch(ctx context.Context, samples int) error {
	if samples == 0 || samples%t.train.Len() != 0 || t.watch.collapsed() {
		return nil
	}
	if t.watch.Epoch < samples/t.train.Len() {
		if err := t.probe(ctx); err != nil {
			return err
		}
		if t.settings.Saving() {
			if err := t.rank.Checkpoint(ctx); err != nil {
				return err
			}
		}
	}
	if t.watch.collapsed() {
		return nil
	}
	return t.save(ctx)
}

// checkCut is checkEpoch for the part of an epoch that --steps ends in. A run that is continued must know nothing of
// it, so no checkpoint gets the verdict, and the weights of the last whole epoch are kept too.
func (t *trainer) checkCut(ctx context.Context) error {
	shelve := t.settings.Saving() && t.watch.Epoch > 0
	if err := t.probe(ctx); err != nil || t.watch.collapsed() {
		return err
	}
	if shelve {
		if err := t.rank.CheckDivergence(ctx); err != nil {
			return err
		}
		if err := t.rank.Lead((*rundir.Dir).Shelve); err != nil {
			return err
		}
	}
	return t.save(ctx)
}

func (t *trainer) probe(ctx context.Context) error {
	return t.rank.Untimed(func() error {
		probe := Trial{Eps: t.settings.Eps, Steps: probeSteps, Restarts: 1, Seed: t.settings.Seed}
		score, err := t.classifier.score(ctx, t.rank.Group, t.train.Spread(probeImages), probe, t.progress)
		if t.watch.observe(score.Robust); t.rank.Leads() {
			t.state.collapseWatch = t.watch
		}
		return err
	})
}
