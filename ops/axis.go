package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// An axis is a shape as one of its dimensions sees it: [outer, len, inner].
type axis struct{ index, outer, len, inner int }

// axis finds a dimension of x, and fails the tape if there is none. A negative one counts from the end.
func (x *Tensor) axis(op string, index int) (a axis, ok bool) {
	if !x.tape.requireFloats(op, x) {
		return a, false
	}
	if index < -len(x.shape) || index >= len(x.shape) {
		x.tape.failf(op, "shape %v has no axis %d", x.shape, index)
		return a, false
	}
	return axisOf(x.shape, (index+len(x.shape))%len(x.shape)), true
}

func axisOf(shape []int, i int) axis {
	return axis{i, product(shape[:i]), shape[i], product(shape[i+1:])}
}

// replacedIn returns a shape with some lengths, or none, in place of the axis's.
func (a axis) replacedIn(shape []int, lengths ...int) []int {
	return slices.Concat(shape[:a.index], lengths, shape[a.index+1:])
}

// sum sets dst [outer, inner] to the sums along the axis of src.
func (a axis) sum(on device.Device, dst, src device.Buffer) {
	if a.inner == 1 {
		compute.Launch(on, compute.SumEachRow{Dst: dst, Src: src, Divisor: 1})
		return
	}
	for i, slab := 0, a.len*a.inner; i < a.outer; i++ {
		compute.Launch(on, compute.SumRows{Dst: dst.Slice(i*a.inner, (i+1)*a.inner), Src: src.Slice(i*slab, (i+1)*slab), Rows: a.len, Cols: a.inner})
	}
}

// repeat fills dst with src [outer, inner] all along the axis. It and sum are each other's gradients.
func (a axis) repeat(on device.Device, dst, src device.Buffer) {
	if a.inner == 1 {
		compute.Launch(on, compute.FillEachRow{Dst: dst, Src: src, Divisor: 1})
		return
	}
	axes := []compute.Axis{{Len: a.outer, DstStep: a.len * a.inner, SrcStep: a.inner}, {Len: a.len, DstStep: a.inner}}
	compute.Launch(on, compute.Strided{Dst: dst, Src: src, Axes: axes, Inner: a.inner})
}

// part returns the two moves between a whole and its indices lo up to hi along the axis.
func (a axis) part(lo, hi int) (take, put move) {
	n, slab := (hi-lo)*a.inner, a.len*a.inner
	rest := func(whole device.Buffer) device.Buffer { return whole.Slice(min(lo*a.inner, whole.Len()), whole.Len()) }
	take = func(on device.Device, part, whole device.Buffer) {
		compute.Launch(on, compute.Strided{Dst: part, Src: rest(whole), Axes: []compute.Axis{{Len: a.outer, DstStep: n, SrcStep: slab}}, Inner: n})
	}
	put = func(on device.Device, whole, part device.Buffer) {
		compute.Launch(on, compute.Strided{Dst: rest(whole), Src: part, Axes: []compute.Axis{{Len: a.outer, DstStep: slab, SrcStep: n}}, Inner: n})
	}
	return take, put
}

// A move queues kernels that write dst from src alone.
type move func(on device.Device, dst, src device.Buffer)

// rule returns the rule that makes an input's gradient of the result's.
func (m move) rule(input int) Rule {
	return Rule{For: []int{input}, Run: func(c Call) error {
		m(c.Device, c.DIn[input], c.DOut)
		return nil
	}}
}

// moved applies a linear operator, whose gradient rule is its transpose.
func (x *Tensor) moved(name string, shape []int, dtype device.DType, forward, transposed move) *Tensor {
	return x.tape.Apply(Op{Name: name, Inputs: []*Tensor{x}, Shape: shape, DType: dtype, Rules: []Rule{transposed.rule(0)}, Forward: func(c Call) error {
		forward(c.Device, c.Out, c.In[0])
		return nil
	}})
}
