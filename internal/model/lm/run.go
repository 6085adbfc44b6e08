package lm

import (
	"errors"
	"fmt"
	"math"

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

// NoLabel is the label of a position that has no loss: padding, or a prompt.
const NoLabel = -1

// A Batch is sequences of one length, row after row, padded on the right with any token.
type Batch struct {
	Rows, Len int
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
	r := &run{Net: n, Pass: pass, model: m, tape: tape, rows: batch.Rows, len: batch.Len}
	x := heldForBackward(r.headInput(batch.Tokens, positions)) // or it would be unpacked once for every tile
	losses := x.LinearCrossEntropy(m.Tiles(tape, n.head), labels, ops.HeadOptions{Recompute: pass.RecomputeHead})
	return then(losses, (*ops.Tensor).Sum)
}

// Next returns the likeliest token to follow a sequence, and of equals the first. It keeps no keys or values, so each
// call computes the whole sequence.
func (n *Net) Next(m *nn.Model, tape *ops.Tape, tokens []int32) (int32, error) {
	r := &run{Net: n, model: m, tape: tape, rows: 1, len: len(tokens)}
	x := r.headInput(tokens, []int32{int32(len(tokens) - 1)})
	defer x.Free()
	var token, best int32
	greatest := float32(math.Inf(-1))
	for _, tile := range m.Tiles(tape, n.head) {
		y := x.Linear(tile, nil)
		logits, err := y.Floats()
		y.Free()
		if err != nil {
			return 0, err
		}
		for _, logit := range logits {
			if math.IsNaN(float64(logit)) {
				return 0, errors.New("the model's logits are not numbers: its values overflow")
			}
			if logit > greatest {
				best, greatest = token, logit
			}
			token++
		}
	}
	return best, tape.Err()
}

// headInput returns what the head sees at some positions.
func (r *run) headInput(tokens, positions []int32) *ops.Tensor {
	return r.norm(r, then(r.stream(tokens), func(x *ops.Tensor) *ops.Tensor { return x.TakeRows(positions) }))
}
