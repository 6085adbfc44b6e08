package language

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// recomputations lists the ways to make a pass, by recompute level.
var recomputations = [...]lm.Recompute{
	{}, {Blocks: true, KeepProducts: true}, {Blocks: true, KeepProducts: true, Head: true}, {Blocks: true}, {Blocks: true, Head: true},
}

// RecomputeLevels is the number of ways to trade a pass's time for memory. None changes a bit of any result.
const RecomputeLevels = len(recomputations)

// MaxBatchTokens bounds the tokens in one rank's pass.
const MaxBatchTokens = 1 << 22

// ReadingBytes is the least memory that reading data is given.
const ReadingBytes = 24 << 20

// TokenizerBytes estimates the memory that the model's tokenizer keeps. Loading it takes up to four times as much.
func (m *Model) TokenizerBytes() int64 { return 100 * int64(m.Config.Vocab) }

// Window is the default length of sequence.
const Window = 256

// Seq returns the length of sequence that was asked for, if the model can take it, and in place of 0 the default.
func (m *Model) Seq(asked int) (int, error) {
	if most := m.Config.MaxPositions; asked > most {
		return 0, fmt.Errorf("a sequence of %d tokens is longer than the %d that the model takes", asked, most)
	}
	return cmp.Or(asked, min(Window, m.Config.MaxPositions)), nil
}

// Learn makes one pass of the engine, and returns the sum of the batch's losses. A batch with nothing to predict makes
// an empty pass. The level is below [RecomputeLevels], and the seed decides what dropout drops.
func (m *Model) Learn(ctx context.Context, engine *zero.Engine, memory ops.Options, level int, batch lm.Batch, seed uint64) (float64, error) {
	predicted := batch.Predicted()
	if predicted == 0 {
		return 0, engine.Backward(ctx, func(pass *zero.Pass) error {
			pass.Count(0)
			return nil
		})
	}
	return onTape(ctx, m, engine, memory, func(model *nn.Model, tape *ops.Tape) (float64, error) {
		loss := m.Loss(model.Seeded(seed), tape, batch, recomputations[level])
		if _, err := model.Backward(loss, nn.BackwardOptions{Count: &predicted}); err != nil {
			return 0, err
		}
		return loss.Item()
	})
}

// Score returns the sum of a batch's losses.
func (m *Model) Score(ctx context.Context, engine *zero.Engine, memory ops.Options, batch lm.Batch) (float64, error) {
	memory.NoGrad = true
	return onTape(ctx, m, engine, memory, func(model *nn.Model, tape *ops.Tape) (float64, error) {
		return m.Loss(model.In(nn.Evaluation), tape, batch, lm.Recompute{}).Item()
	})
}

// PromptPiece is the most tokens that [Model.Next] reads in one pass, so that a long prompt takes little memory.
const PromptPiece = 256

// Next adds one or more tokens to the sequence in a cache, and returns the logits of the token to follow.
func (m *Model) Next(ctx context.Context, engine *zero.Engine, memory ops.Options, cache *lm.Cache, tokens []int32) (logits []float32, err error) {
	memory.NoGrad = true
	for piece := range slices.Chunk(tokens, PromptPiece) {
		if logits, err = onTape(ctx, m, engine, memory, func(model *nn.Model, tape *ops.Tape) ([]float32, error) {
			return m.Net.Next(model, tape, cache, piece)
		}); err != nil {
			break
		}
	}
	return logits, err
}

func onTape[T any](ctx context.Context, m *Model, engine *zero.Engine, memory ops.Options,
	body func(*nn.Model, *ops.Tape) (T, error)) (none T, _ error) {
	model, err := nn.Bind(engine, nn.Sequential()) // The engine was made from the net's specs, which need no check for every token.
	if err != nil {
		return none, err
	}
	tape := ops.NewTape(ctx, memory)
	defer tape.Close()
	return body(model.Tiled(m.TileRows), tape)
}
