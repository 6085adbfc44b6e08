package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/internal/compute"
)

// The positions of the inputs of an operator that has a weight and a bias.
const (
	inX = iota
	inWeight
	inBias
)

// Linear returns x·weightᵀ + bias, for x [..., in], weight [out, in] and bias [out], which may be nil.
// It casts x to the weight's type.
func (x *Tensor) Linear(weight, bias *Tensor) *Tensor {
	const name = "linear"
	t := x.tape
	if !t.readyFloats(name, append(present(bias), x, weight)...) {
		return t.failed()
	}
	last := len(x.shape) - 1
	if last < 0 || len(weight.shape) != 2 || weight.shape[1] != x.shape[last] {
		return t.failf(name, "input %v and weight %v are not [... in] and [out in]", x.shape, weight.shape)
	}
	rows, in, out := product(x.shape[:last]), weight.shape[1], weight.shape[0]
	if !bias.absentOrVector(out) {
		return t.failf(name, "weight %v and bias %v are not [out in] and [out]", weight.shape, bias.shape)
	}
	cast := x.Cast(weight.dtype)
	defer cast.Free()
	return t.Apply(Op{
		Name: name, Inputs: []*Tensor{cast, weight, bias}, Shape: append(slices.Clip(x.shape[:last]), out), DType: weight.dtype,
		Forward: launch(func(c Call) compute.MatMul {
			return compute.MatMul{C: c.Out, A: c.In[inX], B: c.In[inWeight], Bias: c.In[inBias], M: rows, N: out, K: in, TransB: true}
		}),
		Rules: []Rule{
			{For: []int{inX}, Reads: []int{inWeight}, Run: launch(func(c Call) compute.MatMul {
				return compute.MatMul{C: c.DIn[inX], A: c.DOut, B: c.In[inWeight], M: rows, N: in, K: out}
			})},
			{For: []int{inBias}, Run: launch(func(c Call) compute.SumRows {
				return compute.SumRows{Dst: c.DIn[inBias], Src: c.DOut, Rows: rows, Cols: out}
			})},
			{For: []int{inWeight}, Reads: []int{inX}, Run: launch(func(c Call) compute.MatMul {
				return compute.MatMul{C: c.DIn[inWeight], A: c.DOut, B: c.In[inX], M: out, N: in, K: rows, TransA: true}
			})},
		},
	})
}

// absentOrVector reports whether the optional x is nil or of shape [n].
func (x *Tensor) absentOrVector(n int) bool { return x == nil || slices.Equal(x.shape, []int{n}) }
