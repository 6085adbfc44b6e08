// Package lmsizing describes a language model's passes to package sizing, for the trainer and for plans alike.
package lmsizing

import (
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/model/pretrained"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

// Training returns the workload of a language model that learns from batches of at most so many rows and tokens in a row.
func Training(m *pretrained.Model, specs []zero.Spec, rows, length int) (sizing.Workload, error) {
	w, err := workload(m, specs, rows, length)
	w.RecomputeLevels = pretrained.RecomputeLevels
	w.DryRun = func(ctx context.Context, engine *zero.Engine, memory ops.Options, level int) error {
		_, err := m.Learn(ctx, engine, memory, level, fullBatch(rows, length), 0)
		return err
	}
	return w, err
}

// Scoring returns the workload of scoring such batches, and of continuing a text of at most so many tokens.
func Scoring(m *pretrained.Model, specs []zero.Spec, rows, length, text int) (sizing.Workload, error) {
	w, err := workload(m, specs, rows, length)
	w.RecomputeLevels = 1
	w.DryRun = func(ctx context.Context, engine *zero.Engine, memory ops.Options, _ int) (err error) {
		if rows > 0 {
			_, err = m.Score(ctx, engine, memory, fullBatch(rows, length))
		}
		if text > 0 && err == nil {
			_, err = m.Continue(ctx, engine, memory, make([]int32, text))
		}
		return err
	}
	return w, err
}

func workload(m *pretrained.Model, specs []zero.Spec, rows, length int) (sizing.Workload, error) {
	if most := pretrained.MaxBatchTokens; rows*length > most {
		return sizing.Workload{}, fmt.Errorf("%d rows of %d tokens are more than the %d tokens that one pass may have", rows, length, most)
	}
	const perToken = 128 // bytes for a batch's ids and labels, and the operators' lists of them
	return sizing.Workload{
		Specs: specs, Lease: m.LargestLease(), Tied: m.Tied(),
		Slack: 4 * int64(rows*length) * int64(specs[0].Shape[1]), // the rows with labels are a copy of any size up to that
		Heap:  int64(rows*length) * perToken, Prelude: 4*m.TokenizerBytes() + pretrained.ReadingBytes,
	}, nil
}

// fullBatch returns a batch in which every token but a row's last has a label.
func fullBatch(rows, length int) lm.Batch {
	batch := lm.Batch{Rows: rows, Len: length, Tokens: make([]int32, rows*length), Labels: make([]int32, rows*length)}
	for row := range rows {
		batch.Labels[(row+1)*length-1] = lm.NoLabel
	}
	return batch
}
