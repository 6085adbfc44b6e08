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
