package lm

import (
	"errors"
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
)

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
