package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// Reshape returns x's values in another shape, without a copy. One dimension may be -1: it takes what is left.
func (x *Tensor) Reshape(shape ...int) *Tensor {
	resolved := slices.Clone(shape)
	if i := slices.Index(shape, -1); i >= 0 {
		resolved[i] = 1
		rest, _ := count(resolved)
		resolved[i] = x.Len() / max(rest, 1)
	}
	if n, ok := count(resolved); !ok || n != x.Len() {
		return x.tape.failf("reshape", "shape %v cannot become %v", x.shape, shape)
	}
	op := Op{Name: "reshape", Inputs: []*Tensor{x}, Shape: resolved, DType: x.dtype}
	if x.dtype.IsFloat() {
		op.Rules = []Rule{{For: []int{0}}}
	}
	return x.tape.Apply(op)
}

// Flatten joins all dimensions but the first, without a copy.
func (x *Tensor) Flatten() *Tensor {
	if len(x.shape) == 0 {
		return x.tape.failf("flatten", "a scalar has no first dimension")
	}
	return x.Reshape(x.shape[0], product(x.shape[1:]))
}

// Cast returns x in another floating type, rounding with ties to even. To its own type it makes no copy.
func (x *Tensor) Cast(to device.DType) *Tensor {
	x.tape.requireFloats("cast", x)
	if !to.IsFloat() {
		return x.tape.failf("cast", "%v is not a floating type", to)
	}
	op := Op{Name: "cast", Inputs: []*Tensor{x}, Shape: x.shape, DType: to, Rules: []Rule{{For: []int{0}}}}
	if to != x.dtype {
		op.Forward = convert
	}
	return x.tape.Apply(op)
}

var convert = launch(func(c Call) compute.Convert { return compute.Convert{Dst: c.Out, Src: c.In[0]} })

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
