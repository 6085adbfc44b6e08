package finetune

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/lmsizing"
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
		bound.Evaluate = func(ctx context.Context) (float64, error) { return score(ctx, j.model, w, j.held, j.heldPasses()) }
	}
	return bound, nil
}

func (j *job) heldPasses() lmsizing.Passes {
	return lmsizing.PassesFor(j.held.Stats(), j.held.Len(), j.settings.Batch)
}

func (l learner) learn(ctx context.Context, step train.Step) (tally train.Tally, err error) {
	passes, err := cut(l.data, l.passes, step.Passes...)
	if err != nil {
		return tally, err
	}
	// Every rank must make as many passes, even if some are empty.
	counts := make([]float64, l.Group.Size())
	counts[l.Group.Rank()] = float64(len(passes))
	if err := l.Group.Sum(ctx, counts); err != nil {
		return tally, err
	}
	passes = append(passes, make([][]int, int(slices.Max(counts))-len(passes))...)

	draws := random.New(l.settings.Seed, "dropout").Split(uint64(step.Number)).Split(uint64(l.Group.Rank()))
	for pass, samples := range passes {
		batch, err := l.passes.Read(l.data, samples)
		if err != nil {
			return tally, err
		}
		loss, err := l.model.Learn(ctx, l.Engine, l.Tape, l.passes.Recompute(l.Recompute, len(batch.Tokens)), batch, draws.Bits(uint64(pass)))
		if err != nil {
			return tally, err
		}
		tally.Loss += loss
		tally.Tokens += float64(batch.Predicted())
	}
	return tally, nil
}

func (l learner) loss(ctx context.Context, samples []int) (loss, count float64, err error) {
	return sumLosses(ctx, l.model, l.Worker, l.data, l.passes, samples)
}

// cut returns the samples of each pass that some batches take.
func cut(set *corpus.Set, how lmsizing.Passes, batches ...[]int) (passes [][]int, _ error) {
	for _, samples := range batches {
		lengths, err := set.Lengths(samples)
		if err != nil {
			return nil, err
		}
		passes = append(passes, how.Cut(samples, lengths)...)
	}
	return passes, nil
}

// score returns the mean loss of a set's predicted tokens, taking its batches on each rank in turn. It is collective.
func score(ctx context.Context, model *language.Model, w train.Worker, set *corpus.Set, how lmsizing.Passes) (float64, error) {
	sums := []float64{0}
	for samples := range train.Batches(w.Group, set.Len(), how.Batch) {
		loss, _, err := sumLosses(ctx, model, w, set, how, samples)
		if err != nil {
			return 0, err
		}
		sums[0] += loss
	}
	err := w.Group.Sum(ctx, sums)
	return sums[0] / float64(set.Stats().Predicted), err
}

// sumLosses returns the sum of the losses in a batch, and the number of tokens that were predicted.
func sumLosses(ctx context.Context, model *language.Model, w train.Worker, set *corpus.Set, how lmsizing.Passes, samples []int) (loss, count float64, _ error) {
	passes, err := cut(set, how, samples)
	for _, samples := range passes {
		batch, err := how.Read(set, samples)
		if err != nil {
			return 0, 0, err
		}
		sum, err := model.Score(ctx, w.Engine, w.Tape, batch)
		if err != nil {
			return 0, 0, err
		}
		loss, count = loss+sum, count+float64(batch.Predicted())
	}
	return loss, count, err
}
