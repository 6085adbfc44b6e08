// Package lmsizing cuts a language model's batches into passes, and describes those to package sizing, for the trainer
// and for plans alike.
package lmsizing

import (
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

// Training returns the workload of a language model that learns in some passes, and is scored in others.
func Training(m *language.Model, specs []zero.Spec, learnt, scored Passes) (sizing.Workload, error) {
	w, err := workload(m, specs, max(learnt.Tokens, learnt.Longest, scored.Tokens, scored.Longest), max(learnt.Longest, scored.Longest))
	w.RecomputeLevels = len(learnt.levels())
	w.DryRun = func(ctx context.Context, engine *zero.Engine, memory ops.Options, level int) error {
		if err := Learning(m, learnt, learnt.Largest())(ctx, engine, memory, level); err != nil {
			return err
		}
		return score(ctx, m, engine, memory, scored)
	}
	return w, err
}

// Learning returns the dry run of a pass on each of some batches.
func Learning(m *language.Model, passes Passes, batches []lm.Batch) sizing.Passes {
	return func(ctx context.Context, engine *zero.Engine, memory ops.Options, level int) error {
		for _, batch := range batches {
			if _, err := m.Learn(ctx, engine, memory, passes.Recompute(level, len(batch.Tokens)), batch, 0); err != nil {
				return err
			}
		}
		return nil
	}
}

// Scoring returns the workload of scoring some passes, and of continuing a prompt until the text has so many tokens.
func Scoring(m *language.Model, specs []zero.Spec, scored Passes, prompt, text int) (sizing.Workload, error) {
	prompt = min(prompt, language.PromptPiece)
	w, err := workload(m, specs, max(scored.Tokens, scored.Longest, prompt), max(scored.Longest, prompt))
	w.RecomputeLevels = 1
	w.DryRun = func(ctx context.Context, engine *zero.Engine, memory ops.Options, _ int) error {
		if err := score(ctx, m, engine, memory, scored); err != nil {
			return err
		}
		cache := lm.NewCache(text, memory)
		defer cache.Close()
		_, err := m.Next(ctx, engine, memory, cache, make([]int32, prompt))
		if err == nil { // The next piece finds all of the cache in place.
			_, err = m.Next(ctx, engine, memory, cache, make([]int32, min(prompt, text-prompt)))
		}
		return err
	}
	return w, err
}

func score(ctx context.Context, m *language.Model, engine *zero.Engine, memory ops.Options, passes Passes) error {
	for _, batch := range passes.Largest() {
		if _, err := m.Score(ctx, engine, memory, batch); err != nil {
			return err
		}
	}
	return nil
}

// workload takes the most tokens in a pass, and in one of its samples.
func workload(m *language.Model, specs []zero.Spec, tokens, longest int) (sizing.Workload, error) {
	if most := language.MaxBatchTokens; tokens > most {
		return sizing.Workload{}, fmt.Errorf("%d tokens are more than the %d tokens that one pass may have", tokens, most)
	}
	const perToken = 256        // bytes for a batch's ids, labels and rows, and the operators' lists of them
	const perPosition = 1 << 10 // for the table of rotary angles
	return sizing.Workload{
		Specs: specs, Lease: m.LargestLease(m.TileRows), Tied: m.Tied(), OmitsSources: m.LoRA != nil,
		Slack: 4 * int64(tokens) * int64(specs[0].Shape[1]), // the rows with labels are a copy of any size up to that
		Heap:  int64(tokens)*perToken + int64(longest)*perPosition, Prelude: 4*m.TokenizerBytes() + language.ReadingBytes,
	}, nil
}
