package train

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/internal/weights"
	"github.com/zeroshard/zeroshard/zero"
)

// A Rank is one rank's part in a run.
type Rank struct {
	Group  comm.Group
	Engine *zero.Engine
	run    *Run
}

// A Tally holds sums over a rank's samples.
type Tally struct{ Loss, Correct float64 }

// Leads reports whether this is the rank that writes and reports.
func (r *Rank) Leads() bool { return r.Group.Rank() == 0 }

// Steps yields the rank's part in each step.
func (r *Rank) Steps() iter.Seq[Step] { return r.run.Plan.For(r.Group.Rank()) }

// Commit ends a step whose passes are done: it updates the weights, and records the step. It is collective.
func (r *Rank) Commit(ctx context.Context, step Step, tally Tally) error {
	sums := []float64{tally.Loss, tally.Correct}
	if err := r.Group.Sum(ctx, sums); err != nil {
		return err
	}
	lossScale := r.Engine.LossScale()
	result, err := r.Engine.Step(ctx)
	if err != nil && !errors.Is(err, zero.ErrDiverged) {
		return err
	}
	if step.EndsEpoch { // Updates may run behind Step, and belong in the time of their epoch.
		err = cmp.Or(err, r.Engine.Wait(ctx))
	}
	if r.Leads() {
		err = cmp.Or(err, r.run.record(step, Tally{sums[0], sums[1]}, result, lossScale))
	}
	return err
}

// SaveWeights replaces the run's model.safetensors. It is collective.
func (r *Rank) SaveWeights(ctx context.Context) error {
	if r.Leads() {
		write := func(w io.Writer) error { return weights.Write(ctx, w, r.Engine.Params(), weights.Naming{}) }
		if err := r.run.Dir.Write(rundir.Weights, write); err != nil {
			return err
		}
		r.run.progress.Saved()
	}
	return r.Group.Sum(ctx, nil) // The other ranks serve their shards while they wait here.
}
