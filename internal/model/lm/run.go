package lm

import (
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// Recompute says what a pass computes again in backward, instead of saving it. None changes a bit of any result.
type Recompute struct {
	Blocks bool // all but the input of each half of a block
	// KeepProducts still saves what the blocks' linear layers and attention give. That leaves what is quicker to compute than to
	// read from a disk: norms, activations and casts.
	KeepProducts bool
	Head         bool // the logits
}

// parts are an architecture's layers between the embedding and the head, for one run.
type parts struct {
	positions nn.Layer   // tells the embeddings, or the run, where each token stands
	halves    []nn.Layer // two to a block
	norm      nn.Layer
}

// A run is one forward pass of a net. Its activations have a row for each of the tokens in its rows.
type run struct {
	*Net
	rows
	recompute Recompute
	model     *nn.Model
	tape      *ops.Tape
	cache     *Cache      // of the tokens that came before, if there is one sequence that is being continued
	angles    *ops.Tensor // of the rows' positions, if the net has rotary ones
}

// hidden returns the head's input for each token of a batch, or only for those that have a label.
func (r *run) hidden(batch Batch, labelledOnly bool) *ops.Tensor {
	batch, err := batch.checked(r.config, r.cache.Len())
	if err != nil {
		return r.tape.Fail(err)
	}
	rate, _ := r.model.Dropout("", r.dropout) // It draws anew for each token of each sequence.
	batch.Compact = batch.Compact && labelledOnly && batch.Embeddings == nil && rate == 0
	r.rows = batch.rows(r.cache.Len(), batch.Compact)

	p := r.config.build(r)
	defer func() { r.angles.Free() }()
	for i := 0; i < len(p.halves) && r.recompute.Blocks; i++ {
		p.halves[i] = nn.Recompute(p.halves[i])
	}
	if takeLabelled, at := nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.TakeRows(r.labelled) }), len(p.halves); batch.Compact {
		p.halves = slices.Insert(p.halves, at-1, takeLabelled) // The last has no attention, so nothing reads its other rows.
	} else if labelledOnly {
		p.halves = append(p.halves, takeLabelled)
	}
	var x *ops.Tensor
	if batch.Embeddings != nil {
		x = batch.Embeddings.Cast(device.Float32)
	} else {
		x = r.Embed(r.model, r.tape, r.tokens)
	}
	for _, layer := range slices.Concat([]nn.Layer{p.positions}, p.halves, []nn.Layer{p.norm}) {
		if y := layer.Forward(r.model, x); y != x { // Unlike nn.Sequential, this frees the first input too.
			x.Free()
			x = y
		}
	}
	return x
}

// product returns a layer that multiplies matrices, whose result is saved if those are to be.
func (r *run) product(layer nn.Layer) nn.Layer {
	if r.recompute.KeepProducts {
		return nn.Recompute(layer) // within that of its block
	}
	return layer
}

// linear is the net's, as a product.
func (r *run) linear(name string, in, out int, biased bool) nn.Layer {
	return r.product(r.Net.linear(name, in, out, biased))
}

// lookUp returns the rows of an embedding.
func lookUp(embedding nn.Layer, m *nn.Model, tape *ops.Tape, ids []int32) *ops.Tensor {
	return then(tape.Tensor(device.Ints(ids), len(ids)), func(x *ops.Tensor) *ops.Tensor { return embedding.Forward(m, x) })
}

func (r *run) attentionOptions(place string, scale float64) ops.AttentionOptions {
	rate, seed := r.model.Dropout(place, r.dropout)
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

// Embed returns the embeddings of some tokens [tokens, width], in float32, without their positions.
func (n *Net) Embed(m *nn.Model, tape *ops.Tape, tokens []int32) *ops.Tensor {
	return withoutPadGradient(lookUp(n.embedding(), m, tape, tokens), tokens, n.config.pad)
}

// Hidden returns what the head sees of each token of a batch [tokens, width].
func (n *Net) Hidden(m *nn.Model, tape *ops.Tape, batch Batch, recompute Recompute) *ops.Tensor {
	return (&run{Net: n, recompute: recompute, model: m, tape: tape}).hidden(batch, false)
}

// Layer returns the net for [nn.Bind]. It takes int32 tokens [batch, seq] to their hidden states [batch, seq, width], which are
// zeros at the model's padding.
func (n *Net) Layer(recompute Recompute) nn.Layer {
	return nn.Layer{Specs: n.Specs, Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
		tokens, err := x.Ints()
		tape, shape, padding := x.Tape(), x.Shape(), m.Padding()
		if err != nil || len(shape) != 2 || padding != nil && len(padding) != len(tokens) {
			return tape.Fail(fmt.Errorf("the tokens %v are not int32[batch seq], with as many positions as any padding", x))
		}
		batch, rowOf := Batch{Lengths: make([]int, shape[0])}, make([]int32, len(tokens)) // Row 0 is zeros.
		for i, token := range tokens {
			if padding == nil || !padding[i] {
				batch.Tokens = append(batch.Tokens, token)
				batch.Lengths[i/shape[1]]++
				rowOf[i] = int32(len(batch.Tokens))
			}
		}
		batch.Lengths = slices.DeleteFunc(batch.Lengths, func(n int) bool { return n == 0 })
		y := n.Hidden(m, tape, batch, recompute)
		if padding != nil {
			zeros := tape.Full(device.Float32, 0, 1, n.config.width)
			defer zeros.Free()
			y = takeRows(then(y, func(y *ops.Tensor) *ops.Tensor { return zeros.Concat(0, y) }), rowOf)
		}
		return reshaped(y, shape[0], shape[1], n.config.width)
	}}
}

// Logits applies the head to hidden states [..., width].
func (n *Net) Logits(m *nn.Model, hidden *ops.Tensor) *ops.Tensor {
	wide := hidden.Cast(device.Float32) // The tiles' parts of its gradient are too many to sum in 16 bits.
	var logits []*ops.Tensor
	for _, tile := range m.Tiles(hidden.Tape(), n.head()) {
		logits = append(logits, wide.Linear(tile, nil))
	}
	defer free(append(logits, wide)...)
	return logits[0].Concat(-1, logits[1:]...)
}

// Loss returns the sum of the cross-entropy losses of a batch's labelled positions, as a float32 scalar. It leaves
// any error on the tape, and reads no tensor on the host.
func (n *Net) Loss(m *nn.Model, tape *ops.Tape, batch Batch, recompute Recompute) *ops.Tensor {
	if batch.Labels == nil && len(batch.Lengths) > 0 {
		return tape.Fail(errors.New("the batch has no labels to take a loss on"))
	}
	r := &run{Net: n, recompute: recompute, model: m, tape: tape}
	x := heldForBackward(r.hidden(batch, true)) // or it would be unpacked once for every tile
	losses := x.LinearCrossEntropy(m.Tiles(tape, n.head()), r.labels, ops.HeadOptions{Recompute: recompute.Head})
	return then(losses, (*ops.Tensor).Sum)
}
