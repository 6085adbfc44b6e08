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

// A run is one forward pass of a net, over sequences that lie end to end. Its activations have a row for each token.
type run struct {
	*Net
	Pass
	model   *nn.Model
	tape    *ops.Tape
	lengths []int
	cache   *Cache // of the tokens that came before, if there is one sequence that is being continued

	positions []int32     // of each token, in its sequence
	angles    *ops.Tensor // of those, if the net has rotary positions
}

// stream returns the residual stream after the last block.
func (r *run) stream(tokens []int32) *ops.Tensor {
	past := r.cache.Len()
	for _, n := range r.lengths {
		if past+n > r.config.MaxPositions {
			return r.tape.Fail(fmt.Errorf("a sequence has %d tokens, and the model has positions for %d", past+n, r.config.MaxPositions))
		}
		for i := range n {
			r.positions = append(r.positions, int32(past+i))
		}
	}
	if len(tokens) == 0 || len(tokens) != len(r.positions) {
		return r.tape.Fail(fmt.Errorf("%d tokens are not sequences of the lengths %d, or are none", len(tokens), r.lengths))
	}
	x := r.embed(r, tokens)
	defer r.angles.Free()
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

func (r *run) attentionOptions(place string, scale float64) ops.AttentionOptions {
	rate, seed := r.draw(place)
	return ops.AttentionOptions{Causal: true, Scale: float32(scale), Dropout: rate, Seed: seed, Lengths: r.lengths}
}

// attend consumes queries, keys and values [1, tokens, heads, dim], and returns the result with a row for each token.
func (r *run) attend(place string, q, k, v *ops.Tensor, scale float64) *ops.Tensor {
	options := r.attentionOptions(place, scale)
	if r.cache != nil {
		options.Lengths, options.Past = nil, r.cache.Len()
		k, v = r.cache.extend(place+".k", k), r.cache.extend(place+".v", v)
	}
	defer free(q, k, v)
	return reshaped(q.Attention(k, v, options), len(r.positions), -1)
}

// NoLabel is the label of a position that has no loss, such as a prompt's.
const NoLabel = -1

// A Batch is sequences end to end, with no padding. Each attends only to itself, and has positions of its own.
type Batch struct {
	Lengths []int
	// Labels[i] is the token that position i of Tokens should predict, or NoLabel.
	Tokens, Labels []int32
}

// Loss returns the sum of the cross-entropy losses of a batch's labelled positions, as a float32 scalar. It leaves
// any error on the tape, and reads no tensor on the host.
func (n *Net) Loss(m *nn.Model, tape *ops.Tape, batch Batch, pass Pass) *ops.Tensor {
	if len(batch.Labels) != len(batch.Tokens) {
		return tape.Fail(fmt.Errorf("a batch has %d tokens and %d labels", len(batch.Tokens), len(batch.Labels)))
	}
	var positions, labels []int32
	for i, label := range batch.Labels {
		if label != NoLabel {
			positions, labels = append(positions, int32(i)), append(labels, label)
		}
	}
	r := &run{Net: n, Pass: pass, model: m, tape: tape, lengths: batch.Lengths}
	x := heldForBackward(r.headInput(batch.Tokens, positions)) // or it would be unpacked once for every tile
	losses := x.LinearCrossEntropy(m.Tiles(tape, n.head), labels, ops.HeadOptions{Recompute: pass.RecomputeHead})
	return then(losses, (*ops.Tensor).Sum)
}

// headInput returns what the head sees at some positions.
func (r *run) headInput(tokens, positions []int32) *ops.Tensor {
	return r.norm(r, then(r.stream(tokens), func(x *ops.Tensor) *ops.Tensor { return x.TakeRows(positions) }))
}
