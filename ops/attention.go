package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// AttentionOptions are the settings of [Tensor.Attention] and [Tensor.PackedAttention].
type AttentionOptions struct {
	// Causal hides from each position the positions after it.
	Causal bool
	// Scale multiplies the scores. Zero means 1/sqrt(dim).
	Scale float32
	// Dropout is the chance, less than 1, that a weight is dropped after the softmax. The rest are divided by 1 - Dropout.
	Dropout float32
	// Seed decides, with a weight's sample, head, query and key, whether it is dropped.
	Seed uint64
	// Lengths, unless it is nil, says that a batch of one is sequences of these lengths, end to end. Each attends only to
	// itself, so none needs padding.
	Lengths []int
	// Padding, unless it is nil, marks each position of each sample that is padding, as PyTorch's key_padding_mask does.
	// No other attends to one, and its own result is zero. It cannot be combined with Lengths or Past.
	Padding []bool
	// Past is the number of keys and values that come before those of the first query, as in generating with a cache.
	// It takes a tape made with NoGrad.
	Past int
}

// Attention takes x as the queries [batch, seq, heads, dim], and returns softmax(scale·x·kᵀ)·v for each head,
// in x's shape and type. The keys and values are [batch, past+seq, kvHeads, dim], and each of their heads serves
// heads/kvHeads consecutive heads of x.
//
// The weights never exist all at once. Backward needs only the inputs, the result and one number for each query.
func (x *Tensor) Attention(k, v *Tensor, options AttentionOptions) *Tensor {
	const name = "attention"
	t := x.tape
	if !t.requireFloats(name, x, k, v) {
		return t.failed()
	}
	q := x.shape
	if len(q) != 4 || len(k.shape) != 4 || !slices.Equal(k.shape, []int{q[0], options.Past + q[1], k.shape[2], q[3]}) || !slices.Equal(k.shape, v.shape) {
		return t.failf(name, "queries %v, keys %v and values %v are not [batch seq heads dim] and twice [batch seq kvHeads dim]", q, k.shape, v.shape)
	}
	if kvHeads := k.shape[2]; kvHeads == 0 || q[2]%kvHeads != 0 {
		return t.failf(name, "the heads of queries %v do not make equal groups for those of keys %v", q, k.shape)
	}
	return attend(name, []*Tensor{x, k, v}, q, k.shape[2], options, func(b []device.Buffer) (q, k, v compute.Heads) {
		return compute.Heads{Buffer: b[0]}, compute.Heads{Buffer: b[1]}, compute.Heads{Buffer: b[2]}
	})
}

// PackedAttention is [Tensor.Attention] for an x [batch, seq, 3, heads, dim] that holds the queries, the keys
// and the values, as one linear layer gives them. It makes no copies. The result is [batch, seq, heads, dim].
func (x *Tensor) PackedAttention(options AttentionOptions) *Tensor {
	const name = "packed attention"
	t := x.tape
	t.requireFloats(name, x)
	if len(x.shape) != 5 || x.shape[2] != 3 || options.Past != 0 {
		return t.failf(name, "input %v is not [batch seq 3 heads dim], with no Past", x.shape)
	}
	heads := x.shape[3]
	shape := []int{x.shape[0], x.shape[1], heads, x.shape[4]}
	return attend(name, []*Tensor{x}, shape, heads, options, func(b []device.Buffer) (q, k, v compute.Heads) {
		return compute.Heads{Buffer: b[0]}, compute.Heads{Buffer: b[0], First: heads}, compute.Heads{Buffer: b[0], First: 2 * heads}
	})
}

// attend applies attention with a result of the given shape. Split finds the queries, keys and values among
// the inputs' buffers, or among those of their gradients.
func attend(name string, inputs []*Tensor, shape []int, kvHeads int, options AttentionOptions,
	split func([]device.Buffer) (q, k, v compute.Heads),
) *Tensor {
	x := inputs[0]
	if options.Padding != nil {
		return attendUnpadded(name, inputs, shape, options, func(inputs []*Tensor, shape []int, options AttentionOptions) *Tensor {
			return attend(name, inputs, shape, kvHeads, options, split)
		})
	}
	plan := compute.AttentionPlan{
		Batch: shape[0], Seq: shape[1], Heads: shape[2], KVHeads: kvHeads, Dim: shape[3], Past: options.Past,
		Causal: options.Causal, Scale: cmp.Or(options.Scale, float32(1/math.Sqrt(float64(shape[3])))),
		Dropout: options.Dropout, Draws: random.New(options.Seed, "attention"),
	}
	lengths, positions := slices.Clone(options.Lengths), 0
	for _, n := range lengths {
		if positions += n; n < 1 || n > plan.Seq {
			return x.tape.failf(name, "a sequence of %d positions cannot be part of input %v", n, x.shape)
		}
	}
	switch {
	case lengths != nil && (plan.Batch != 1 || positions != plan.Seq || plan.Past != 0):
		return x.tape.failf(name, "input %v is not a batch of one, with the %d positions of its Lengths and no Past", x.shape, positions)
	case plan.Past < 0 || plan.Past > 0 && !x.tape.options.NoGrad:
		return x.tape.failf(name, "Past is %d, and must be 0, or positive on a tape made with NoGrad", plan.Past)
	case plan.Heads == 0 || plan.Dim == 0:
		return x.tape.failf(name, "input %v has no values at each position", x.shape)
	case !(math.Abs(float64(plan.Scale)) <= math.MaxFloat32):
		return x.tape.failf(name, "the scale is %v, and must be finite", plan.Scale)
	case !(plan.Dropout >= 0 && plan.Dropout < 1):
		return x.tape.failf(name, "dropout is %v, and must be at least 0 and less than 1", plan.Dropout)
	}
	return x.tape.Apply(Op{
		Name: name, Inputs: inputs, Shape: shape, DType: x.dtype, StateLen: plan.Batch * plan.Heads * plan.Seq,
		Forward: launch(func(c Call) compute.Attention {
			k := compute.Attention{Y: compute.Heads{Buffer: c.Out}, LogSums: c.State, AttentionPlan: plan, Lengths: lengths}
			k.Q, k.K, k.V = split(c.In)
			return k
		}),
		Rules: []Rule{{For: positionsOf(inputs), Reads: append(positionsOf(inputs), Out, State), Run: launch(func(c Call) compute.AttentionGrad {
			k := compute.AttentionGrad{DY: compute.Heads{Buffer: c.DOut}, Y: compute.Heads{Buffer: c.Out}, LogSums: c.State, AttentionPlan: plan, Lengths: lengths}
			k.Q, k.K, k.V = split(c.In)
			k.DQ, k.DK, k.DV = split(c.DIn)
			return k
		})}},
	})
}

// attendUnpadded takes the positions that are not padding, has them attend end to end, and puts the results back.
func attendUnpadded(name string, inputs []*Tensor, shape []int, options AttentionOptions, attend func([]*Tensor, []int, AttentionOptions) *Tensor) *Tensor {
	t, padding := inputs[0].tape, options.Padding
	if len(padding) != shape[0]*shape[1] || !slices.Contains(padding, false) || options.Lengths != nil || options.Past != 0 {
		return t.failf(name, "Padding has %d positions, and must have those of input %v, not all padding, with no Lengths or Past", len(padding), inputs[0].shape)
	}
	var kept []int32
	rowOf, lengths := make([]int32, len(padding)), make([]int, shape[0]) // Row 0 is zeros.
	for i, pad := range padding {
		if !pad {
			kept = append(kept, int32(i))
			rowOf[i] = int32(len(kept))
			lengths[i/shape[1]]++
		}
	}
	options.Padding, options.Lengths = nil, slices.DeleteFunc(lengths, func(n int) bool { return n == 0 })
	packed := make([]*Tensor, len(inputs))
	for i, x := range inputs {
		packed[i] = x.Reshape(len(padding), -1).then(func(rows *Tensor) *Tensor { return rows.TakeRows(kept) }).
			then(func(rows *Tensor) *Tensor { return rows.Reshape(slices.Concat([]int{1, len(kept)}, x.shape[2:])...) })
	}
	defer free(packed...)
	y := attend(packed, []int{1, len(kept), shape[2], shape[3]}, options).then(func(y *Tensor) *Tensor { return y.Reshape(len(kept), -1) })
	defer y.Free()
	return t.Full(inputs[0].dtype, 0, 1, shape[2]*shape[3]).then(func(zeros *Tensor) *Tensor { return zeros.Concat(0, y) }).
		then(func(rows *Tensor) *Tensor { return rows.TakeRows(rowOf) }).then(func(rows *Tensor) *Tensor { return rows.Reshape(shape...) })
}

// RotaryAngles returns what [Tensor.Rotary] takes for some positions: a row for each, with the cosines and then the sines
// of the angles float32(position·frequencies[i]), as Hugging Face's models have them.
func (t *Tape) RotaryAngles(frequencies []float32, positions []int32) *Tensor {
	half, rows, rowOf := len(frequencies), make([]int32, len(positions)), map[int32]int32{}
	var table []float32 // of the distinct positions
	for i, position := range positions {
		if _, known := rowOf[position]; !known {
			rowOf[position], table = int32(len(rowOf)), append(table, make([]float32, 2*half)...)
			for j, frequency := range frequencies {
				sin, cos := math.Sincos(float64(float32(position) * frequency))
				table[len(table)-2*half+j], table[len(table)-half+j] = float32(cos), float32(sin)
			}
		}
		rows[i] = rowOf[position]
	}
	distinct := t.Tensor(device.Floats(table), len(rowOf), 2*half)
	defer distinct.Free()
	return distinct.TakeRows(rows)
}

// Rotary gives x [batch, seq, heads, dim] rotary positions: values i and i + dim/2 of each head are turned by one of
// the position's angles. Those are [batch·seq, dim], from [Tape.RotaryAngles], and get no gradient.
func (x *Tensor) Rotary(angles *Tensor) *Tensor {
	const name = "rotary"
	t := x.tape
	if !t.requireFloats(name, x, angles) {
		return t.failed()
	}
	shape := x.shape
	if len(shape) != 4 || shape[3]%2 != 0 || angles.dtype != device.Float32 || !slices.Equal(angles.shape, []int{shape[0] * shape[1], shape[3]}) {
		return t.failf(name, "input %v and angles %v are not [batch seq heads dim] and float32[batch·seq dim], with an even dim", shape, angles)
	}
	return t.Apply(Op{
		Name: name, Inputs: []*Tensor{x, angles}, Shape: shape, DType: x.dtype,
		Forward: launch(func(c Call) compute.Rotary {
			return compute.Rotary{Y: c.Out, X: c.In[0], Angles: c.In[1], Heads: shape[2], Dim: shape[3]}
		}),
		Rules: []Rule{{For: []int{0}, Reads: []int{1}, Run: launch(func(c Call) compute.Rotary {
			return compute.Rotary{Y: c.DIn[0], X: c.DOut, Angles: c.In[1], Heads: shape[2], Dim: shape[3], Back: true}
		})}},
	})
}
