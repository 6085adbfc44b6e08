package finetune

import (
	"context"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/model/pretrained"
	"github.com/zeroshard/zeroshard/internal/train"
)

// score returns the mean loss of a set's predicted tokens, taking its batches on each rank in turn. It is collective.
func score(ctx context.Context, model *pretrained.Model, w train.Worker, set *corpus.Set, rows int) (float64, error) {
	var loss float64
	for first := w.Group.Rank() * rows; first < set.Len(); first += w.Group.Size() * rows {
		samples := make([]int, min(rows, set.Len()-first))
		for i := range samples {
			samples[i] = first + i
		}
		batch, err := set.Batch(samples)
		if err != nil {
			return 0, err
		}
		sum, err := model.Score(ctx, w.Engine, w.Tape, lm.Batch(batch))
		if err != nil {
			return 0, err
		}
		loss += sum
	}
	sums := []float64{loss}
	err := w.Group.Sum(ctx, sums)
	return sums[0] / float64(set.Stats().Predicted), err
}
