package ops

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// Sum returns the sum of all of x's elements, as a float32 scalar.
func (x *Tensor) Sum() *Tensor { return x.sumRows("sum", nil, device.Float32, 1) }

// Mean returns the mean of all of x's elements, as a float32 scalar. That of no elements is NaN.
func (x *Tensor) Mean() *Tensor { return x.sumRows("mean", nil, device.Float32, x.Len()) }

// sumRows cuts x into one row for each element of the result, and divides their sums.
func (x *Tensor) sumRows(name string, shape []int, dtype device.DType, divisor int) *Tensor {
	if !x.tape.readyFloats(name, x) {
		return x.tape.failed()
	}
	return x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{x}, Shape: shape, DType: dtype,
		Forward: launch(func(c Call) compute.SumEachRow {
			return compute.SumEachRow{Dst: c.Out, Src: c.In[0], Divisor: divisor}
		}),
		Rules: []Rule{{For: []int{0}, Run: launch(func(c Call) compute.FillEachRow {
			return compute.FillEachRow{Dst: c.DIn[0], Src: c.DOut, Divisor: divisor}
		})}},
	})
}

// ArgMax returns, as int32, where the first greatest value lies along x's last dimension: for logits, the
// predicted classes. NaN counts as greatest.
func (x *Tensor) ArgMax() *Tensor {
	if !x.tape.readyFloats("argmax", x) {
		return x.tape.failed()
	}
	last := len(x.shape) - 1
	if last < 0 || x.shape[last] == 0 {
		return x.tape.failf("argmax", "shape %v has no last dimension to choose from", x.shape)
	}
	return x.tape.Apply(Op{
		Name: "argmax", Inputs: []*Tensor{x}, Shape: x.shape[:last], DType: device.Int32,
		Forward: launch(func(c Call) compute.ArgMax { return compute.ArgMax{Dst: c.Out, Src: c.In[0]} }),
	})
}
