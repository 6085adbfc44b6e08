package ops

import (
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
}

// Tensor returns a copy of values, which may be on any device.
func (t *Tape) Tensor(values device.Buffer, shape ...int) *Tensor {
	if n, ok := count(shape); ok && n != values.Len() {
		return t.failf("tensor", "%d values do not fill shape %v", values.Len(), shape)
	}
	return t.Apply(Op{Name: "tensor", Shape: shape, DType: values.DType(), Forward: func(c Call) error {
		return device.Copy(c.Out, values)
	}})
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
