package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// Linear returns x·weightᵀ + bias, for x [..., in], weight [out, in] and bias [out], which may be nil.
// It casts x to the weight's type.
func (x *Tensor) Linear(weight, bias *Tensor) *Tensor { return x.linear(weight, bias, false) }

// LinearT is [Tensor.Linear] for a weight that is stored as [in, out], as GPT-2's are: x·weight + bias.
func (x *Tensor) LinearT(weight, bias *Tensor) *Tensor { return x.linear(weight, bias, true) }

func (x *Tensor) linear(weight, bias *Tensor, inFirst bool) *Tensor {
	const name = "linear"
	t := x.tape
	if !t.requireFloats(name, append(present(bias), x, weight)...) {
		return t.failed()
	}
	layout, inAxis := "[out in]", 1
	if inFirst {
		layout, inAxis = "[in out]", 0
	}
	last := len(x.shape) - 1
	if last < 0 || len(weight.shape) != 2 || weight.shape[inAxis] != x.shape[last] {
		return t.failf(name, "input %v and weight %v are not [... in] and %s", x.shape, weight.shape, layout)
	}
	rows, in, out := product(x.shape[:last]), weight.shape[inAxis], weight.shape[1-inAxis]
	if !bias.absentOrVector(out) {
		return t.failf(name, "weight %v and bias %v are not %s and [out]", weight.shape, bias.shape, layout)
	}
	cast := x.Cast(weight.dtype)
	defer cast.Free()
	return t.Apply(Op{
		Name: name, Inputs: []*Tensor{cast, weight, bias}, Shape: append(slices.Clip(x.shape[:last]), out), DType: weight.dtype, decodes: weight,
		Forward: launch(func(c Call) compute.MatMul {
			return compute.MatMul{C: c.Out, A: c.In[inX], B: c.In[inWeight], Bias: c.In[inBias], M: rows, N: out, K: in, TransB: !inFirst}
		}),
		// The weight's rule comes before x's, so that x can be freed before its gradient is made.
		Rules: []Rule{
			{For: []int{inBias}, Run: launch(func(c Call) compute.SumRows {
				return compute.SumRows{Dst: c.DIn[inBias], Src: c.DOut, Rows: rows, Cols: out}
			})},
			{For: []int{inWeight}, Reads: []int{inX}, Run: launch(func(c Call) compute.MatMul {
				if inFirst {
					return compute.MatMul{C: c.DIn[inWeight], A: c.In[inX], B: c.DOut, M: in, N: out, K: rows, TransA: true}
				}
				return compute.MatMul{C: c.DIn[inWeight], A: c.DOut, B: c.In[inX], M: out, N: in, K: rows, TransA: true}
			})},
			{For: []int{inX}, Reads: []int{inWeight}, Run: launch(func(c Call) compute.MatMul {
				return compute.MatMul{C: c.DIn[inX], A: c.DOut, B: c.In[inWeight], M: rows, N: in, K: out, TransB: inFirst}
			})},
		},
	})
}

// MatMul returns the products of the matrices x [..., m, k] and y [..., k, n], whose other dimensions are broadcast.
func (x *Tensor) MatMul(y *Tensor) *Tensor {
	const name = "matmul"
	t := x.tape
	if !t.requireFloats(name, x, y) {
		return t.failed()
	}
	i, j := max(len(x.shape)-2, 0), max(len(y.shape)-2, 0)
	batch, ok := broadcast(x.shape[:i], y.shape[:j])
	if !ok || min(len(x.shape), len(y.shape)) < 2 || x.shape[i+1] != y.shape[j] {
		return t.failf(name, "shapes %v and %v are not [... m k] and [... k n]", x.shape, y.shape)
	}
	products, m, k, n := product(batch), x.shape[i], y.shape[j], y.shape[j+1]
	shape := slices.Concat(batch, []int{m, n})
	if product(y.shape[:j]) == 1 { // One matrix serves all of x's rows.
		products, m = 1, products*m
	} else {
		x, y = x.Expand(slices.Concat(batch, []int{m, k})...), y.Expand(slices.Concat(batch, []int{k, n})...)
		defer free(x, y)
	}
	each := func(whole func(Call) compute.MatMul) func(Call) error {
		return func(c Call) error {
			for i := range products {
				nth := func(b device.Buffer) device.Buffer { return b.Slice(b.Len()/products*i, b.Len()/products*(i+1)) }
				one := whole(c)
				one.C, one.A, one.B = nth(one.C), nth(one.A), nth(one.B)
				compute.Launch(c.Device, one)
			}
			return nil
		}
	}
	return t.Apply(Op{
		Name: name, Inputs: []*Tensor{x, y}, Shape: shape, DType: commonType(x, y),
		Forward: each(func(c Call) compute.MatMul { return compute.MatMul{C: c.Out, A: c.In[0], B: c.In[1], M: m, N: n, K: k} }),
		Rules: []Rule{
			{For: []int{1}, Reads: []int{0}, Run: each(func(c Call) compute.MatMul {
				return compute.MatMul{C: c.DIn[1], A: c.In[0], B: c.DOut, M: k, N: n, K: m, TransA: true}
			})},
			{For: []int{0}, Reads: []int{1}, Run: each(func(c Call) compute.MatMul {
				return compute.MatMul{C: c.DIn[0], A: c.DOut, B: c.In[1], M: m, N: k, K: n, TransB: true}
			})},
		},
	})
}

// absentOrVector reports whether the optional x is nil or of shape [n].
func (x *Tensor) absentOrVector(n int) bool { return x == nil || slices.Equal(x.shape, []int{n}) }

// Embedding returns, as float32 [len(ids), width], the rows that ids name in a table. The table is given as tiles
// [rows, width] that follow each other. The ids are copied.
//
// Only one tile, or one tile's gradient, is in use at a time. Every tile is read, first to last, and gets a gradient,
// last to first, whether or not an id falls in it: so all ranks and all steps ask the same of a weight's keeper.
func (t *Tape) Embedding(tiles []*Tensor, ids []int32) *Tensor {
	return t.lookUp("embedding", tiles, ids, device.Float32)
}

// TakeRows returns the given rows of x [n, width], which may repeat, in x's type. The rows' numbers are copied.
func (x *Tensor) TakeRows(rows []int32) *Tensor {
	return x.tape.lookUp("take rows", []*Tensor{x}, rows, x.dtype)
}

func (t *Tape) lookUp(name string, tiles []*Tensor, ids []int32, dtype device.DType) *Tensor {
	if !t.requireFloats(name, tiles...) {
		return t.failed()
	}
	if len(tiles) == 0 {
		return t.failf(name, "the table has no tiles")
	}
	firsts, rows := make([]int, len(tiles)), 0
	for i, tile := range tiles {
		switch {
		case len(tile.shape) != 2:
			return t.failf(name, "shape %v is not [rows width]", tile.shape)
		case tile.shape[1] != tiles[0].shape[1]:
			return t.failf(name, "tiles %v and %v differ in width", tiles[0].shape, tile.shape)
		}
		firsts[i], rows = rows, rows+tile.shape[0]
	}
	for i, id := range ids {
		if id < 0 || int(id) >= rows {
			return t.failf(name, "position %d asks for row %d, but there are %d rows", i, id, rows)
		}
	}
	onDevice, width := t.Tensor(device.Ints(ids), len(ids)), tiles[0].shape[1]
	defer onDevice.Free()
	lookup := func(c Call, tile int) compute.Lookup {
		return compute.Lookup{IDs: c.In[0], First: firsts[tile], Width: width}
	}
	op := Op{
		Name: name, Inputs: append([]*Tensor{onDevice}, tiles...), Tiles: len(tiles), Shape: []int{len(ids), width}, DType: dtype,
		Forward: launch(func(c Call) compute.GatherRows {
			return compute.GatherRows{Dst: c.Out, Tile: c.In[1+c.Tile], Lookup: lookup(c, c.Tile)}
		}),
	}
	for i := range slices.Backward(tiles) {
		op.Rules = append(op.Rules, Rule{For: []int{1 + i}, Reads: []int{0}, Run: launch(func(c Call) compute.ScatterRows {
			return compute.ScatterRows{Tile: c.DIn[1+i], Src: c.DOut, Lookup: lookup(c, i)}
		})})
	}
	return t.Apply(op)
}
