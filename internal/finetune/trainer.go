package finetune

import (
	"context"
	"fmt"
	"io"

	"github.com/zeroshard/zeroshard/internal/lm"
	"github.com/zeroshard/zeroshard/internal/pretrained"
	"github.com/zeroshard/zeroshard/internal/random"
	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/internal/train"
)

// A trainer is one rank's training loop.
type trainer struct {
	*job
	rank *train.Rank
}

func (t trainer) train(ctx context.Context) error {
	if t.held != nil {
		if _, err := t.rank.Untimed(t.evaluation(ctx, 0)); err != nil {
			return err
		}
	}
	for step := range t.rank.Steps() {
		tally, err := t.learn(ctx, step)
		if err != nil {
			return err
		}
		var evaluate func() (float64, error)
		if every := t.settings.EvalEvery; every > 0 && step.Number%every == 0 && step.Number < t.run.Plan.Steps {
			evaluate = t.evaluation(ctx, step.Number)
		}
		if err := t.rank.Commit(ctx, step, tally, evaluate); err != nil {
			return err
		}
	}
	weights, _ := t.model.Files()
	err := t.rank.SaveWeights(ctx, weights, func(w io.Writer) error { return t.model.WriteWeights(ctx, w, t.rank.Engine) })
	if err == nil && t.held != nil {
		_, err = t.evaluation(ctx, t.run.Plan.Steps)()
	}
	return err
}

// learn makes a step's passes.
func (t trainer) learn(ctx context.Context, step train.Step) (tally train.Tally, err error) {
	draws := random.New(t.settings.Seed, "dropout").Split(uint64(step.Number)).Split(uint64(t.rank.Group.Rank()))
	for pass, samples := range step.Passes {
		read, err := t.data.Batch(samples)
		if err != nil {
			return tally, err
		}
		batch := lm.Batch(read)
		loss, err := t.model.Learn(ctx, t.rank.Engine, t.rank.Tape, t.rank.Thrift, batch, draws.Bits(uint64(pass)))
		if err != nil {
			return tally, err
		}
		tally.Loss += loss
		tally.Tokens += float64(pretrained.Predicted(batch))
	}
	return tally, nil
}

// evaluation returns the function that scores the held-out set after a step, and records the result.
func (t trainer) evaluation(ctx context.Context, step int) func() (float64, error) {
	return func() (float64, error) {
		loss, err := score(ctx, t.model, t.rank.Worker, t.held, t.settings.Batch)
		if err == nil && t.rank.Leads() {
			t.evaluations = append(t.evaluations, Evaluation{step, rundir.Float(loss)})
			t.progress.Note(fmt.Sprintf("eval_loss %.4f after %d steps", loss, step))
		}
		return loss, err
	}
}
