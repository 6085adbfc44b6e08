package finetune

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/model/pretrained"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// A trainer is one rank's training loop.
type trainer struct {
	*job
	rank *train.Rank
}

func (t trainer) train(ctx context.Context) error {
	t.rank.Forward = t.forward
	if err := t.rank.Survey(ctx); err != nil {
		return err
	}
	if err := t.rank.Untimed(func() error { return t.evaluateFirst(ctx) }); err != nil {
		return err
	}
	for step := range t.rank.Steps() {
		tally, err := t.learn(ctx, step)
		if err != nil {
			return err
		}
		var evaluate func() (float64, error)
		if t.due(step.Number) {
			evaluate = t.evaluation(ctx, step.Number)
		}
		if err := t.rank.Commit(ctx, step, tally, evaluate); err != nil {
			return err
		}
	}
	weights, _ := t.model.Files()
	if err := t.rank.SaveWeights(ctx, weights, func(w io.Writer) error { return t.model.WriteWeights(ctx, w, t.rank.Engine) }); err != nil {
		return err
	}
	if err := t.rank.Trained(); err != nil || t.held == nil {
		return err
	}
	_, err := t.evaluation(ctx, t.run.Plan.Steps)()
	return err
}

// due reports whether an evaluation follows a step. That of the last waits until the weights are saved.
func (t trainer) due(step int) bool {
	every := t.settings.EvalEvery
	return every > 0 && step%every == 0 && step < t.run.Plan.Steps
}

// evaluateFirst makes the evaluation that goes before the steps: the run's first, or one that was due after a step that
// has ceased to be the last.
func (t trainer) evaluateFirst(ctx context.Context) error {
	step, latest := t.run.Plan.From.Step, t.history.latest()
	if wanted := latest < 0 || t.due(step) && latest < step; !wanted || t.held == nil || step == t.run.Plan.Steps {
		return nil
	}
	loss, err := t.evaluation(ctx, step)()
	if err != nil || step == 0 {
		return err
	}
	return t.rank.Lead(func(dir *rundir.Dir) error { return dir.Amend(step, rundir.Float(loss)) })
}

// learn makes a step's passes.
func (t trainer) learn(ctx context.Context, step train.Step) (tally train.Tally, err error) {
	draws := random.New(t.settings.Seed, "dropout").Split(uint64(step.Number)).Split(uint64(t.rank.Group.Rank()))
	for pass := range len(step.Passes) * t.parts { // Every rank must make as many, even if some are empty.
		samples, first := step.Passes[pass/t.parts], pass%t.parts*t.rows
		read, err := t.data.Batch(samples[min(first, len(samples)):min(first+t.rows, len(samples))])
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

// forward is a [train.Forward].
func (t trainer) forward(ctx context.Context, samples []int) (loss, count float64, err error) {
	for part := range slices.Chunk(samples, t.rows) {
		read, err := t.data.Batch(part)
		if err != nil {
			return 0, 0, err
		}
		batch := lm.Batch(read)
		sum, err := t.model.Score(ctx, t.rank.Engine, t.rank.Tape, batch)
		if err != nil {
			return 0, 0, err
		}
		loss, count = loss+sum, count+float64(pretrained.Predicted(batch))
	}
	return loss, count, nil
}

// evaluation returns the function that scores the held-out set after a step, and records the result.
func (t trainer) evaluation(ctx context.Context, step int) func() (float64, error) {
	return func() (float64, error) {
		loss, err := score(ctx, t.model, t.rank.Worker, t.held, t.rows)
		if err == nil && t.rank.Leads() {
			t.history.add(Evaluation{step, rundir.Float(loss)})
			t.progress.Note(fmt.Sprintf("eval_loss %.4f after %d %s", loss, step, english.PluralWord(step, "step", "")))
		}
		return loss, err
	}
}
