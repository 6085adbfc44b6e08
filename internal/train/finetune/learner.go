package finetune

import (
	"context"
	"iter"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/model/pretrained"
	"github.com/zeroshard/zeroshard/internal/train"
)

// A learner is the task on one rank.
type learner struct {
	*job
	train.Worker
}

func (j *job) bind(w train.Worker) (train.Learner, error) {
	l := learner{j, w}
	bound := train.Learner{Learn: l.learn, Loss: l.loss}
	if j.held != nil {
		bound.Evaluate = func(ctx context.Context) (float64, error) { return score(ctx, j.model, w, j.held, j.rows) }
	}
	return bound, nil
}

func (l learner) learn(ctx context.Context, step train.Step) (tally train.Tally, err error) {
	draws := random.New(l.settings.Seed, "dropout").Split(uint64(step.Number)).Split(uint64(l.Group.Rank()))
	for pass := range len(step.Passes) * l.parts { // Every rank must make as many, even if some are empty.
		samples, first := step.Passes[pass/l.parts], pass%l.parts*l.rows
		read, err := l.data.Batch(samples[min(first, len(samples)):min(first+l.rows, len(samples))])
		if err != nil {
			return tally, err
		}
		batch := lm.Batch(read)
		loss, err := l.model.Learn(ctx, l.Engine, l.Tape, l.Recompute, batch, draws.Bits(uint64(pass)))
		if err != nil {
			return tally, err
		}
		tally.Loss += loss
		tally.Tokens += float64(pretrained.Predicted(batch))
	}
	return tally, nil
}

func (l learner) loss(ctx context.Context, samples []int) (loss, count float64, err error) {
	return sumLosses(ctx, l.model, l.Worker, l.data, slices.Chunk(samples, l.rows))
}

// score returns the mean loss of a set's predicted tokens, taking its batches on each rank in turn. It is collective.
func score(ctx context.Context, model *pretrained.Model, w train.Worker, set *corpus.Set, rows int) (float64, error) {
	loss, _, err := sumLosses(ctx, model, w, set, train.Batches(w.Group, set.Len(), rows))
	if err != nil {
		return 0, err
	}
	sums := []float64{loss}
	err = w.Group.Sum(ctx, sums)
	return sums[0] / float64(set.Stats().Predicted), err
}

// sumLosses returns the sum of the losses in some of a set's batches, and the number of tokens that were predicted.
func sumLosses(ctx context.Context, model *pretrained.Model, w train.Worker, set *corpus.Set, batches iter.Seq[[]int]) (loss, count float64, _ error) {
	for samples := range batches {
		read, err := set.Batch(samples)
		if err != nil {
			return 0, 0, err
		}
		batch := lm.Batch(read)
		sum, err := model.Score(ctx, w.Engine, w.Tape, batch)
		if err != nil {
			return 0, 0, err
		}
		loss, count = loss+sum, count+float64(pretrained.Predicted(batch))
	}
	return loss, count, nil
}
