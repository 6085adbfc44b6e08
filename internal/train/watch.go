package train

import (
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// A Verdict is what a learner has found on looking at the weights, and what the loop is to do about it.
type Verdict struct {
	// Accuracy goes in the step's line of metrics.
	Accuracy float64
	// Keep copies the weights, and GoBack puts the last such copy in their place. Both need a task that GoesBack.
	Keep, GoBack bool
	// End then makes this step the run's last.
	End bool
}

// watchDue reports whether the learner looks at the weights after the latest step. Its looks are spread evenly over the
// samples of all the epochs, and so do not depend on where a run is cut short.
func (r *rank) watchDue() bool {
	looks := func(samples int) int {
		return samples * r.task.Looks / (r.Epochs * r.Plan.Samples)
	}
	return looks(r.samples) > looks(r.latest.Before)
}

// watch has the learner look, and carries out its verdict. The weights of a run that ends here are written before any
// checkpoint says so. So a run that resumes from such a one has no need to write them.
func (r *rank) watch(ctx context.Context) (*rundir.Float, error) {
	defer r.untimed()()
	verdict, err := r.learner.Watch(ctx, r.latest)
	switch {
	case err != nil:
	case verdict.Keep:
		r.keptStep, err = r.latest.Number, r.keep(ctx)
	case verdict.GoBack:
		err = r.goBack(ctx)
	}
	if r.ended = verdict.End; err == nil && r.ended {
		err = r.saveWeights(ctx)
	}
	return new(rundir.Float(verdict.Accuracy)), err
}

// adopt keeps the weights that the run resumes with, if the learner says so.
func (r *rank) adopt(ctx context.Context) error {
	if r.learner.Adopt == nil {
		return nil
	}
	defer r.untimed()()
	if keep, err := r.learner.Adopt(ctx, r.latest.Number); err != nil || !keep {
		return err
	}
	r.keptStep = r.latest.Number
	return r.keep(ctx)
}

// checkEnded says why a run that has ended early cannot be resumed, if it cannot.
func (r *Run) checkEnded() error {
	if r.task.Ended && !rundir.Has(r.Out, rundir.Weights) {
		return fmt.Errorf("the run stopped early and left its weights in %s, which is gone", rundir.Weights)
	}
	return nil
}
