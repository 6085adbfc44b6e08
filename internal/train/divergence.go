package train

import (
	"context"
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/zero"
)

// farAbove compares the losses on two batches with that of the first step, which had so many samples and may have had
// easy ones. One high loss is not enough unless it is extreme: a batch may be hard, and sorted data makes a model forget.
func farAbove(first float64, samples int, lowest, highest float64) bool {
	limit := 1.5*first + 1 + 4/math.Sqrt(float64(samples))
	return lowest > limit || highest > 10*limit
}

// measureBaseline tries the starting weights on a shuffled batch, if the data is taken in order: its first batch may be
// one that the model already knows, beside which any other would look like divergence.
func (r *rank) measureBaseline(ctx context.Context) error {
	shuffled := r.Plan
	if !r.task.MayKnowData || !shuffled.inOrder || shuffled.From.Step > 0 {
		return nil
	}
	shuffled.inOrder = false
	loss, err := r.meanLoss(ctx, shuffled.step(Position{}, r.Group.Rank()).Passes[0])
	if rundir.Float(loss).Finite() {
		r.baseline = loss
	}
	return err
}

// checkDivergence returns an error that wraps [zero.ErrDiverged] if the weights are not fit to be saved. It is
// collective, and all ranks get the same answer.
//
// A step's loss is from before its update, so the weights are tried in forward passes of their own, on the run's first
// batch and its latest.
func (r *rank) checkDivergence(ctx context.Context) error {
	if r.checked {
		return nil
	}
	first := r.Plan.step(Position{}, r.Group.Rank())
	lowest, highest := math.Inf(1), 0.0
	for _, step := range []Step{first, r.latest} {
		if step.Passes == nil { // There has been no step since the run resumed.
			continue
		}
		loss, err := r.meanLoss(ctx, step.Passes[0])
		if err != nil {
			return err
		}
		lowest, highest = min(lowest, loss), max(highest, loss)
	}
	switch {
	case !rundir.Float(highest).Finite():
		return fmt.Errorf("%w: the loss is %v after step %d", zero.ErrDiverged, highest, r.latest.Number)
	case r.firstLoss != nil && farAbove(*r.firstLoss, first.Samples, lowest, highest):
		return fmt.Errorf("%w: the loss began at %.4g, and is %.4g after step %d", zero.ErrDiverged, *r.firstLoss, highest, r.latest.Number)
	}
	r.checked = true
	return nil
}

func (r *rank) meanLoss(ctx context.Context, samples []int) (float64, error) {
	defer r.untimed()()
	loss, count, err := r.learner.Loss(ctx, samples)
	if err != nil {
		return 0, err
	}
	sums := []float64{loss, count}
	err = r.Group.Sum(ctx, sums)
	return sums[0] / max(sums[1], 1), err
}

// checkEnd finds a divergence that the run ended too soon for the engine to report. It looks at a whole epoch's
// worth of steps, since one that --steps cuts short may hold only a routine overflow of a dynamic loss scale.
func checkEnd(steps, skipsInARow, perEpoch int) error {
	if skipsInARow < min(steps, perEpoch) {
		return nil
	}
	return fmt.Errorf("%w: the gradient was not finite from step %d to the end", zero.ErrDiverged, steps-skipsInARow+1)
}
