package ops

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A Tensor is an unchanging row-major array on a tape. One with an empty shape is a scalar.
// Every operator returns a new Tensor, even where it shares its input's memory.
type Tensor struct {
	tape    *Tape
	shape   []int
	dtype   device.DType
	storage *storage // nil once freed, and in a placeholder
	node    *node    // nil if no gradient flows through it
	ints    []int32  // its values, if they are ids from the host, which a lookup can then check without waiting for the device
}

// Tensor returns a copy of values, which may be on any device.
func (t *Tape) Tensor(values device.Buffer, shape ...int) *Tensor {
	if n, ok := count(shape); ok && n != values.Len() {
		return t.failf("tensor", "%d values do not fill shape %v", values.Len(), shape)
	}
	x := t.Apply(Op{Name: "tensor", Shape: shape, DType: values.DType(), Forward: func(c Call) error {
		return device.Copy(c.Out, values)
	}})
	if _, onHost := values.HostBytes(); onHost && x.dtype == device.Int32 {
		x.ints = make([]int32, values.Len())
		t.Fail(device.Copy(device.Ints(x.ints), values))
	}
	return x
}

// Full returns a tensor of a floating type with one value throughout.
func (t *Tape) Full(dtype device.DType, value float32, shape ...int) *Tensor {
	if !dtype.IsFloat() {
		return t.failf("full", "%v is not a floating type", dtype)
	}
	return t.Apply(Op{Name: "full", Shape: shape, DType: dtype, Forward: launch(func(c Call) compute.Fill {
		return compute.Fill{Dst: c.Out, Value: value}
	})})
}

// Tape returns the tape that owns x.
func (x *Tensor) Tape() *Tape { return x.tape }

// Shape returns a copy of x's dimensions. A placeholder has none.
func (x *Tensor) Shape() []int { return slices.Clone(x.shape) }

// DType returns the type of x's elements.
func (x *Tensor) DType() device.DType { return x.dtype }

// Len returns the number of elements.
func (x *Tensor) Len() int { return product(x.shape) }

// String describes x, as in "float32[50 10]".
func (x *Tensor) String() string { return fmt.Sprintf("%v%v", x.dtype, x.shape) }

// Free drops x before its tape closes; to use it afterwards is an error. Its memory goes once no other
// tensor views it and the graph has no need of it. Freeing a tensor again does nothing.
func (x *Tensor) Free() {
	if x != nil && x.storage != nil {
		x.storage.drop()
		x.storage = nil
	}
}

// then returns f(x), and frees x.
func (x *Tensor) then(f func(*Tensor) *Tensor) *Tensor {
	defer x.Free()
	return f(x)
}

func free(tensors ...*Tensor) {
	for _, x := range tensors {
		x.Free()
	}
}

// commonType returns the type of some tensors if they have one, and otherwise float32.
func commonType(tensors ...*Tensor) device.DType {
	if slices.ContainsFunc(tensors, func(x *Tensor) bool { return x.dtype != tensors[0].dtype }) {
		return device.Float32
	}
	return tensors[0].dtype
}

// CopyTo copies x to a buffer of the same type and length, on any device.
func (x *Tensor) CopyTo(dst device.Buffer) error {
	return x.read(func(values device.Buffer) error { return device.Copy(dst, values) })
}

// Floats returns a copy of the values of a tensor of any floating type.
func (x *Tensor) Floats() ([]float32, error) {
	floats := make([]float32, x.Len())
	if err := x.read(func(values device.Buffer) error { return values.ReadFloats(floats) }); err != nil {
		return nil, err
	}
	return floats, nil
}

// Ints returns a copy of the values of an int32 tensor.
func (x *Tensor) Ints() ([]int32, error) {
	if x.ints != nil && x.tape.ready("read", x) {
		return slices.Clone(x.ints), nil
	}
	ints := make([]int32, x.Len())
	if err := x.CopyTo(device.Ints(ints)); err != nil {
		return nil, err
	}
	return ints, nil
}

// Item returns the only value of a tensor of any floating type, such as a loss.
func (x *Tensor) Item() (float64, error) {
	if x.Len() != 1 {
		return 0, x.tape.failf("item", "the tensor %v does not hold exactly one value", x).tape.err
	}
	floats, err := x.Floats()
	if err != nil {
		return 0, err
	}
	return float64(floats[0]), nil
}

func (x *Tensor) read(use func(values device.Buffer) error) error {
	if !x.tape.ready("read", x) {
		return x.tape.err
	}
	values, done, err := x.storage.open()
	if err == nil {
		defer done()
		err = use(values)
	}
	if err != nil {
		x.tape.failf("read", "%w", err)
	}
	return x.tape.err
}

// count returns the number of elements in a shape that came from a caller, unless a dimension is negative
// or a product of some of them overflows.
func count(shape []int) (n int, ok bool) {
	bound := 1
	for _, size := range shape {
		if size < 0 || size > math.MaxInt/bound {
			return 0, false
		}
		bound *= max(size, 1)
	}
	return product(shape), true
}

func product(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// A Weight describes a tensor whose values someone else keeps, such as a sharded optimizer.
// They must not change between forward and backward.
type Weight struct {
	// Name appears in errors.
	Name  string
	Shape []int
	DType device.DType
	// Encoding, unless it is zero, is the type that Lease gives instead of DType. Operators widen it as they read it, and
	// compute as they would with DType. Only [Tensor.Linear] and [Tensor.LinearT] take a weight in [device.NF4].
	Encoding device.DType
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
	case w.Encoding != 0 && !w.Encoding.IsFloat() && w.Encoding != device.NF4:
		return t.failf("weight", "%q cannot be encoded as %v", w.Name, w.Encoding)
	case w.Lease == nil:
		return t.failf("weight", "%q has no Lease function", w.Name)
	}
	w.Shape = slices.Clone(w.Shape)
	values := &storage{tape: t, dtype: cmp.Or(w.Encoding, w.DType), len: n, weight: &w}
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
	x.tape.requireFloats("watch", x)
	leaf := x.Detach()
	x.tape.record(leaf, &node{})
	return leaf
}
