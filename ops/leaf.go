package ops

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/device"
)

// A Weight describes a tensor whose values someone else keeps, such as a sharded optimizer.
// They must not change between forward and backward.
type Weight struct {
	// Name appears in errors.
	Name  string
	Shape []int
	DType device.DType
	// Lease makes the values readable on the tape's device until release, which may be nil, is called.
	// The tape leases a weight each time that a kernel reads it, and releases it as soon as that is launched.
	Lease func(ctx context.Context) (values device.Buffer, release func(), err error)
	// Frozen weights get no gradient, and nothing is saved for their sake.
	Frozen bool
	// Owner is not used by the tape. It lets [BackwardOptions.Sinks] tell whose weight this is.
	Owner any
}

// A Sink receives a float32 gradient of a weight, which it may read until it returns. A weight that was used
// more than once gets a call for each use, and its gradient is their sum.
type Sink func(grad device.Buffer) error

// Weight returns w as a tensor, which any operator takes. It leases nothing yet.
func (t *Tape) Weight(w Weight) *Tensor {
	n, ok := count(w.Shape)
	switch {
	case !t.ready("weight"):
		return t.failed()
	case !ok || !w.DType.IsFloat():
		return t.failf("weight", "%q cannot have shape %v and type %v", w.Name, w.Shape, w.DType)
	case w.Lease == nil:
		return t.failf("weight", "%q has no Lease function", w.Name)
	}
	w.Shape = slices.Clone(w.Shape)
	values := &storage{tape: t, dtype: w.DType, len: n, weight: &w}
	x := &Tensor{tape: t, shape: w.Shape, dtype: w.DType, storage: values.hold()}
	if !w.Frozen {
		t.record(x, &node{weight: &w})
	}
	return x
}

// Detach returns x's values, without a copy, as a constant through which no gradient flows.
func (x *Tensor) Detach() *Tensor {
	return x.tape.Apply(Op{Name: "detach", Inputs: []*Tensor{x}, Shape: x.shape, DType: x.dtype})
}

// Watch returns x's values, without a copy, as a new leaf whose gradient [Tensor.Backward] can be asked for.
// No gradient flows on to x itself.
func (x *Tensor) Watch() *Tensor {
	if !x.tape.readyFloats("watch", x) {
		return x.tape.failed()
	}
	leaf := x.Detach()
	x.tape.record(leaf, &node{})
	return leaf
}
