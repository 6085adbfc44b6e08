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

// Expand returns x in a shape that it broadcasts to: with more dimensions in front, and those of length 1 repeated.
func (x *Tensor) Expand(shape ...int) *Tensor {
	const name = "expand"
	x.tape.requireFloats(name, x)
	_, valid := count(shape)
	if both, ok := broadcast(x.shape, shape); !valid || !ok || !slices.Equal(both, shape) {
		return x.tape.failf(name, "shape %v does not broadcast to %v", x.shape, shape)
	}
	sofar := padded(x.shape, len(shape))
	y := x.Reshape(sofar...)
	for i, n := range slices.Backward(shape) {
		if sofar[i] != n {
			sofar[i] = n
			a, narrower, dtype := axisOf(sofar, i), y, device.Float32 // so that the gradient is rounded only once
			if slices.Equal(sofar, shape) {
				dtype = x.dtype
			}
			y = narrower.moved(name, sofar, dtype, a.repeat, a.sum)
			narrower.Free()
		}
	}
	return y
}

// broadcast returns the least shape that two expand to, if there is one.
func broadcast(a, b []int) (both []int, ok bool) {
	both = padded(a, len(b))
	for i, n := range padded(b, len(a)) {
		if both[i] == 1 {
			both[i] = n
		} else if n != 1 && n != both[i] {
			return nil, false
		}
	}
	return both, true
}

// padded returns a copy of a shape with ones in front, so that it has at least so many dimensions.
func padded(shape []int, dims int) []int {
	return append(slices.Repeat([]int{1}, max(dims-len(shape), 0)), shape...)
}

// Transpose returns a copy of x with two axes exchanged.
func (x *Tensor) Transpose(first, second int) *Tensor {
	const name = "transpose"
	a, _ := x.axis(name, first)
	b, ok := x.axis(name, second)
	switch {
	case !ok:
		return x.tape.failed()
	case a == b:
		return x.Reshape(x.shape...)
	case a.index > b.index:
		a, b = b, a
	}
	between, inner, shape := product(x.shape[a.index+1:b.index]), b.inner, slices.Clone(x.shape)
	shape[a.index], shape[b.index] = b.len, a.len
	swap := func(m, n int) move { // from [outer, m, between, n, inner]
		axes := []compute.Axis{
			{Len: a.outer, DstStep: a.len * a.inner, SrcStep: a.len * a.inner}, {Len: n, DstStep: between * m * inner, SrcStep: inner},
			{Len: between, DstStep: m * inner, SrcStep: n * inner}, {Len: m, DstStep: inner, SrcStep: between * n * inner},
		}
		return func(on device.Device, dst, src device.Buffer) {
			compute.Launch(on, compute.Strided{Dst: dst, Src: src, Axes: axes, Inner: inner})
		}
	}
	return x.moved(name, shape, x.dtype, swap(a.len, b.len), swap(b.len, a.len))
}

// Slice returns a copy of x's indices from lo up to hi along an axis.
func (x *Tensor) Slice(axis, lo, hi int) *Tensor {
	const name = "slice"
	a, ok := x.axis(name, axis)
	if !ok || lo < 0 || lo > hi || hi > a.len {
		return x.tape.failf(name, "axis %d of shape %v has no indices %d to %d", axis, x.shape, lo, hi)
	}
	take, put := a.part(lo, hi)
	return x.moved(name, a.replacedIn(x.shape, hi-lo), x.dtype, take, func(on device.Device, whole, part device.Buffer) {
		compute.Launch(on, compute.Fill{Dst: whole})
		put(on, whole, part)
	})
}

// Concat returns x followed by others along an axis, in which alone their shapes may differ.
func (x *Tensor) Concat(axis int, others ...*Tensor) *Tensor {
	const name = "concat"
	parts := append([]*Tensor{x}, others...)
	a, ok := x.axis(name, axis)
	if !ok || !x.tape.requireFloats(name, others...) {
		return x.tape.failed()
	}
	for _, y := range others {
		if len(y.shape) != len(x.shape) || !slices.Equal(a.replacedIn(y.shape), a.replacedIn(x.shape)) {
			return x.tape.failf(name, "shapes %v and %v differ beside axis %d", x.shape, y.shape, axis)
		}
		a.len += y.shape[a.index]
	}
	op, puts, lo := Op{Name: name, Inputs: parts, Shape: a.replacedIn(x.shape, a.len), DType: commonType(parts...)}, []move{}, 0
	for i, y := range parts {
		take, put := a.part(lo, lo+y.shape[a.index])
		op.Rules, puts, lo = append(op.Rules, take.rule(i)), append(puts, put), lo+y.shape[a.index]
	}
	op.Forward = func(c Call) error {
		for i, put := range puts {
			put(c.Device, c.Out, c.In[i])
		}
		return nil
	}
	return x.tape.Apply(op)
}
