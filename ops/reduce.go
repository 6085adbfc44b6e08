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
	x.tape.requireFloats(name, x)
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
	x.tape.requireFloats("argmax", x)
	last := len(x.shape) - 1
	if last < 0 || x.shape[last] == 0 {
		return x.tape.failf("argmax", "shape %v has no last dimension to choose from", x.shape)
	}
	return x.tape.Apply(Op{
		Name: "argmax", Inputs: []*Tensor{x}, Shape: x.shape[:last], DType: device.Int32,
		Forward: launch(func(c Call) compute.ArgMax { return compute.ArgMax{Dst: c.Out, Src: c.In[0]} }),
	})
}

// SumAlong returns the sums along an axis of x, in float32. The result lacks that axis, as those of [Tensor.MeanAlong]
// and [Tensor.MaxAlong] do.
func (x *Tensor) SumAlong(axis int) *Tensor {
	const name = "sum"
	a, ok := x.axis(name, axis)
	if !ok {
		return x.tape.failed()
	}
	return x.moved(name, a.replacedIn(x.shape), device.Float32, a.sum, a.repeat)
}

// MeanAlong returns the means along an axis of x, in float32.
func (x *Tensor) MeanAlong(axis int) *Tensor {
	a, _ := x.axis("mean", axis)
	return x.SumAlong(axis).then(func(sums *Tensor) *Tensor { return sums.Scale(1 / float32(a.len)) })
}

// MaxAlong returns the greatest values along an axis of x. The gradient goes to the first of equal values.
func (x *Tensor) MaxAlong(axis int) *Tensor {
	const name = "max"
	a, ok := x.axis(name, axis)
	if !ok || a.len == 0 {
		return x.tape.failf(name, "axis %d of shape %v has nothing to choose from", axis, x.shape)
	}
	rows := x.Reshape(a.outer, a.len, a.inner)
	if a.inner != 1 {
		rows = rows.then(func(x *Tensor) *Tensor { return x.Transpose(1, 2) })
	}
	rows = rows.then(func(x *Tensor) *Tensor { return x.Reshape(a.outer*a.inner, a.len) })
	places := rows.ArgMax()
	defer free(rows, places)
	return x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{rows, places}, Shape: a.replacedIn(x.shape), DType: x.dtype,
		Forward: launch(func(c Call) compute.Pick { return compute.Pick{Dst: c.Out, Src: c.In[0], Places: c.In[1]} }),
		Rules: []Rule{{For: []int{0}, Reads: []int{1}, Run: launch(func(c Call) compute.PickGrad {
			return compute.PickGrad{Dst: c.DIn[0], Src: c.DOut, Places: c.In[1]}
		})}},
	})
}
