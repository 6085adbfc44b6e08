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
	if !x.tape.readyFloats("cast", x) {
		return x.tape.failed()
	}
	if !to.IsFloat() {
		return x.tape.failf("cast", "%v is not a floating type", to)
	}
	op := Op{Name: "cast", Inputs: []*Tensor{x}, Shape: x.shape, DType: to, Rules: []Rule{{For: []int{0}}}}
	if to != x.dtype {
		op.Forward = convert
	}
	return x.tape.Apply(op)
}

func convert(c Call) error {
	compute.Launch(c.Device, compute.Convert{Dst: c.Out, Src: c.In[0]})
	return nil
}
