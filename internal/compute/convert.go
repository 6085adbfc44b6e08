package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// Convert copies Src to Dst, casting between floating types. Buffers of one type may be of any type.
type Convert struct{ Dst, Src device.Buffer }

// Run implements driver.Kernel.
func (k Convert) Run() {
	if k.Dst.DType() == k.Src.DType() {
		copy(elements[byte](k.Dst), elements[byte](k.Src))
		return
	}
	narrow(k.Dst, widened(k.Src))
}

// Fill sets every element of Dst to Value, which must be 0 unless Dst is of a floating type.
type Fill struct {
	Dst   device.Buffer
	Value float32
}

// Run implements driver.Kernel.
func (k Fill) Run() {
	if math.Float32bits(k.Value) == 0 {
		clear(elements[byte](k.Dst))
		return
	}
	values := make([]float32, k.Dst.Len())
	for i := range values {
		values[i] = k.Value
	}
	narrow(k.Dst, values)
}

func widened(src device.Buffer) []float32 {
	dst := make([]float32, src.Len())
	widen(dst, src)
	return dst
}

// widen copies src, of any floating type, to dst.
func widen(dst []float32, src device.Buffer) {
	switch src.DType() {
	case device.BFloat16:
		kernel.FromBFloat16(dst, elements[uint16](src))
	case device.Float16:
		kernel.FromFloat16(dst, elements[uint16](src))
	default:
		copy(dst, elements[float32](src))
	}
}

// narrow rounds src to dst, of any floating type. An absent dst takes nothing.
func narrow(dst device.Buffer, src []float32) {
	if dst.Size() == 0 {
		return
	}
	switch dst.DType() {
	case device.BFloat16:
		kernel.ToBFloat16(elements[uint16](dst), src)
	case device.Float16:
		kernel.ToFloat16(elements[uint16](dst), src)
	default:
		copy(elements[float32](dst), src)
	}
}
