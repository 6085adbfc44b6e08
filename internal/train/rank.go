package train

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/zero"
)

// A Rank is one rank's part in a run.
type Rank struct {
	Worker
	run *Run
}

// A Tally holds sums over a rank's samples. A classifier counts those that it got right; a language model counts the
// tokens that it predicted, and its loss is a mean over those.
type Tally struct{ Loss, Correct, Tokens float64 }

// Leads reports whether this is the rank that writes and reports.
func (r *Rank) Leads() bool { return r.Group.Rank() == 0 }

// Steps yields the rank's part in each step.
func (r *Rank) Steps() iter.Seq[Step] { return r.run.Plan.For(r.Group.Rank()) }

// Commit ends a step whose passes are done: it updates the weights, and records the step. If evaluate is not nil, it
// gives the step's eval_loss in between. Commit is collective.
func (r *Rank) Commit(ctx context.Context, step Step, tally Tally, evaluate func() (float64, error)) error {
	sums := []float64{tally.Loss, tally.Correct, tally.Tokens}
	if err := r.Group.Sum(ctx, sums); err != nil {
		return err
	}
	lossScale := r.Engine.LossScale()
	result, err := r.Engine.Step(ctx)
	if err != nil && !errors.Is(err, zero.ErrDiverged) {
		return err
	}
	if step.Number == r.run.Plan.Steps || evaluate != nil { // Updates may run behind Step, and belong in the time of training.
		if err := r.Engine.Wait(ctx); err != nil {
			return err
		}
	}
	count := cmp.Or(sums[2], float64(step.Samples))
	line := rundir.Step{
		Loss: rundir.Float(sums[0] / count), Tokens: int64(sums[2]), Skipped: result.Skipped,
		GradNorm: rundir.Float(result.GradNorm), LR: rundir.Float(result.LR), LossScale: rundir.Float(lossScale),
	}
	if line.Tokens == 0 {
		line.Accuracy = new(rundir.Float(sums[1] / count))
	}
	if evaluate != nil && err == nil {
		var loss float64
		if loss, err = r.Untimed(evaluate); err == nil {
			line.EvalLoss = new(rundir.Float(loss))
		}
	}
	if r.Leads() {
		err = cmp.Or(err, r.run.record(step, line, count, r.Group.Sent()))
	}
	return err
}

// Untimed calls evaluate, and leaves the time that it takes, and the bytes that it sends, out of every step's.
func (r *Rank) Untimed(evaluate func() (float64, error)) (float64, error) {
	start, sent := time.Now(), r.Group.Sent()
	loss, err := evaluate()
	if r.Leads() {
		r.run.stepped = r.run.stepped.Add(time.Since(start))
		r.run.sent += r.Group.Sent() - sent
	}
	return loss, err
}

// SaveWeights replaces a file of the run with what write produces, on the leading rank. It is collective.
func (r *Rank) SaveWeights(ctx context.Context, name string, write func(io.Writer) error) error {
	if r.Leads() {
		if err := r.run.dir.Write(name, write); err != nil {
			return err
		}
		r.run.progress.Saved(r.run.Settings.Out)
	}
	return r.Group.Sum(ctx, nil) // The other ranks serve their shards while they wait here.
}
