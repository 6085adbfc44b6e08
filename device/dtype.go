package device

import (
	"fmt"

	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// A DType is the type of a buffer's elements. In a setting, the zero DType means "the default".
//
// A type stores its elements in blocks. In a plain type each element is one. In a quantised type 64 elements share a scale.
type DType uint8

// The plain types.
const (
	Float32 DType = iota + 1
	BFloat16
	Float16
	Int32
	Byte
)

// The quantised types. docs/checkpoint-format.md gives their bytes.
const (
	// NF4 is QLoRA's NormalFloat, for frozen weights: 4.5 bits for each, with the values that bitsandbytes gives.
	NF4 DType = Byte + 1 + iota
	// Mean8 is for Adam's first moment, and Variance8 for its second: 8.5 bits for each.
	Mean8
	Variance8
)

var dtypes = [...]struct {
	name   string
	bytes  int // in a block
	decode func(dst []float32, blocks []byte)
	encode func(blocks []byte, src []float32)
}{
	Float32:   {name: "float32", bytes: 4},
	BFloat16:  {"bfloat16", 2, fromHalves(cpu.FromBFloat16), toHalves(cpu.ToBFloat16)},
	Float16:   {"float16", 2, fromHalves(cpu.FromFloat16), toHalves(cpu.ToFloat16)},
	Int32:     {name: "int32", bytes: 4},
	Byte:      {name: "byte", bytes: 1},
	NF4:       {"nf4", cpu.NF4Bytes, cpu.FromNF4, cpu.ToNF4},
	Mean8:     {"mean8", cpu.MomentBytes, cpu.FromMean8, cpu.ToMean8},
	Variance8: {"variance8", cpu.MomentBytes, cpu.FromVariance8, cpu.ToVariance8},
}

func fromHalves(widen func([]float32, []uint16)) func([]float32, []byte) {
	return func(dst []float32, src []byte) { widen(dst, recast[uint16](src)) }
}

func toHalves(narrow func([]uint16, []float32)) func([]byte, []float32) {
	return func(dst []byte, src []float32) { narrow(recast[uint16](dst), src) }
}

func (t DType) valid() bool { return t > 0 && int(t) < len(dtypes) }

// IsFloat reports whether t is Float32, BFloat16 or Float16.
func (t DType) IsFloat() bool { return t == Float32 || t == BFloat16 || t == Float16 }

// IsQuantised reports whether t is NF4, Mean8 or Variance8.
func (t DType) IsQuantised() bool { return t > Byte && t.valid() }

// Size returns the bytes in one element, or 0 if t is not one of the plain types.
func (t DType) Size() int {
	if t > Byte {
		return 0
	}
	return dtypes[t].bytes
}

// Block returns the number of elements in a block.
func (t DType) Block() int {
	if t.IsQuantised() {
		return cpu.Block
	}
	return 1
}

// Bytes returns the size of the blocks that hold n elements, or 0 if t is not one of the types.
func (t DType) Bytes(n int) int {
	if t.IsQuantised() {
		return (n + cpu.Block - 1) / cpu.Block * dtypes[t].bytes
	}
	return n * t.Size()
}

// String returns the type's name, such as "bfloat16".
func (t DType) String() string {
	if !t.valid() {
		return fmt.Sprintf("DType(%d)", uint8(t))
	}
	return dtypes[t].name
}
