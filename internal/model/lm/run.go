package lm

import (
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

// A run is one forward pass of a net. Its activations have a row for each of the tokens in its rows.
type run struct {
	*Net
	Pass
	rows
	model  *nn.Model
	tape   *ops.Tape
	cache  *Cache      // of the tokens that came before, if there is one sequence that is being continued
	angles *ops.Tensor // of the rows' positions, if the net has rotary ones
}

// stream returns the residual stream after so many half-blocks.
func (r *run) stream(batch Batch, branches int) *ops.Tensor {
	if err := batch.check(r.config.MaxPositions, r.cache.Len()); err != nil {
		return r.tape.Fail(err)
	}
	r.rows = batch.rows(r.cache.Len(), batch.Compact)
	x := r.embed(r, r.tokens)
	defer r.angles.Free()
	for _, branch := range r.branches[:branches] {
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

func (r *run) attentionOptions(place string, scale float64) ops.AttentionOptions {
	rate, seed := r.draw(place)
	return ops.AttentionOptions{Causal: true, Scale: float32(scale), Dropout: rate, Seed: seed, Lengths: r.lengths}
}

// attend consumes queries, keys and values [1, rows, heads, dim], and returns the result [rows, heads·dim].
func (r *run) attend(place string, q, k, v *ops.Tensor, scale float64) *ops.Tensor {
	options := r.attentionOptions(place, scale)
	if q, k, v = r.spread(q), r.spread(k), r.spread(v); r.cache != nil {
		options.Lengths, options.Past = nil, r.cache.Len()
		k, v = r.cache.extend(place+".k", k), r.cache.extend(place+".v", v)
	}
	defer free(q, k, v)
	return r.collect(q.Attention(k, v, options))
}

// Loss returns the sum of the cross-entropy losses of a batch's labelled positions, as a float32 scalar. It leaves
// any error on the tape, and reads no tensor on the host.
func (n *Net) Loss(m *nn.Model, tape *ops.Tape, batch Batch, pass Pass) *ops.Tensor {
	r := &run{Net: n, Pass: pass, model: m, tape: tape}
	x := heldForBackward(r.headInput(batch)) // or it would be unpacked once for every tile
	losses := x.LinearCrossEntropy(m.Tiles(tape, n.head), r.labels, ops.HeadOptions{Recompute: pass.RecomputeHead})
	return then(losses, (*ops.Tensor).Sum)
}

// headInput returns what the head sees at the positions that have a label.
func (r *run) headInput(batch Batch) *ops.Tensor {
	everywhere := len(r.branches)
	batch.Compact = batch.Compact && (!r.Training || r.dropout == 0) // Dropout draws anew for each token of each sequence.
	if batch.Compact {                                               // The last half-block has no attention, so nothing reads its other rows.
		everywhere--
	}
	x := r.stream(batch, everywhere)
	x = takeRows(x, r.labelled)
	for _, branch := range r.branches[everywhere:] {
		x = r.addBranch(x, branch)
	}
	return r.norm(r, x)
}
