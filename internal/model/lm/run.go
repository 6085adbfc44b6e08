package lm

import (
	"fmt"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// A Pass says how one forward pass, and the backward that may follow it, are run.
type Pass struct {
	// Training turns dropout on, if the net has any.
	Training bool
	// Seed decides what dropout drops. Give each pass of each rank its own.
	Seed uint64
	// RecomputeBlocks keeps only the input of each half of a block, and computes the rest again in backward.
	// RecomputeHead does the same for the logits. Neither changes a bit of any result.
	RecomputeBlocks, RecomputeHead bool
}

// A run is one forward pass of a net. Its activations have a row for each token.
type run struct {
	*Net
	Pass
	model     *nn.Model
	tape      *ops.Tape
	rows, len int
}

// stream returns the residual stream after the last block.
func (r *run) stream(tokens []int32) *ops.Tensor {
	switch {
	case r.rows < 1 || r.len < 1 || len(tokens)/r.rows != r.len || len(tokens)%r.rows != 0:
		return r.tape.Fail(fmt.Errorf("%d tokens are not %d rows of %d, or are none", len(tokens), r.rows, r.len))
	case r.len > r.config.MaxPositions:
		return r.tape.Fail(fmt.Errorf("a sequence has %d tokens, and the model has positions for %d", r.len, r.config.MaxPositions))
	}
	x := r.embed(r, tokens)
	for _, branch := range r.branches {
		x = r.addBranch(x, branch)
	}
	return x
}

func (r *run) addBranch(x *ops.Tensor, branch layer) *ops.Tensor {
	defer x.Free()
	half := func() *ops.Tensor { return then(branch(r, view(x)), x.Add) }
	if r.RecomputeBlocks {
		return r.tape.Recompute(half)
	}
	return half()
}

func (r *run) weight(name string) *ops.Tensor { return r.model.Weight(r.tape, name) }

func (r *run) lookUp(table string, ids []int32) *ops.Tensor {
	return r.tape.Embedding(r.model.Tiles(r.tape, table), ids)
}

// draw returns the rate and the seed of the dropout at a named place.
func (r *run) draw(place string) (rate float32, seed uint64) {
	if !r.Training {
		return 0, 0
	}
	return r.dropout, random.New(r.Seed, place).Bits(0)
}

// attentionOptions needs no mask for padding: it lies to the right, where no real token looks.
func (r *run) attentionOptions(place string, scale float64) ops.AttentionOptions {
	rate, seed := r.draw(place)
	return ops.AttentionOptions{Causal: true, Scale: float32(scale), Dropout: rate, Seed: seed}
}
