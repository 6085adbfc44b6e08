package device

import (
	"fmt"
	"slices"
	"unsafe"
)

// A Buffer is a view of consecutive elements in a device's memory. The zero Buffer is empty.
type Buffer struct {
	device Device
	data   []byte
	dtype  DType
}

// Floats returns a view of values, which it does not copy.
func Floats(values []float32) Buffer { return Buffer{data: recast[byte](values), dtype: Float32} }

// Ints returns a view of values, which it does not copy.
func Ints(values []int32) Buffer { return Buffer{data: recast[byte](values), dtype: Int32} }

// Halves returns a view of 16-bit values given by their bits. It panics unless t is BFloat16 or Float16.
func Halves(t DType, bits []uint16) Buffer {
	if t != BFloat16 && t != Float16 {
		panic(fmt.Sprintf("device: %v is not a 16-bit type", t))
	}
	return Buffer{data: recast[byte](bits), dtype: t}
}

// Bytes returns a view of data, which it does not copy.
func Bytes(data []byte) Buffer { return Buffer{data: data, dtype: Byte} }

// Device returns the device whose memory b views.
func (b Buffer) Device() Device { return b.device }

// DType returns the type of b's elements.
func (b Buffer) DType() DType { return b.dtype }

// Len returns the number of elements.
func (b Buffer) Len() int {
	if len(b.data) == 0 {
		return 0
	}
	return len(b.data) / b.dtype.Size()
}

// Size returns the number of bytes.
func (b Buffer) Size() int { return len(b.data) }

// Slice returns a view of elements lo up to hi. It panics if they are out of range.
func (b Buffer) Slice(lo, hi int) Buffer {
	size := b.dtype.Size()
	b.data = slices.Clip(b.data)[lo*size : hi*size : hi*size]
	return b
}

// As views the same bytes as elements of another type. It panics if they are not a whole number of them.
func (b Buffer) As(t DType) Buffer {
	if !t.valid() || len(b.data)%t.Size() != 0 {
		panic(fmt.Sprintf("device: %d bytes cannot be viewed as %v", len(b.data), t))
	}
	b.dtype = t
	return b
}

// HostFloats returns b's own memory, if that is float32 which the host can address.
func (b Buffer) HostFloats() (values []float32, ok bool) {
	if !b.onHost() || b.dtype != Float32 {
		return nil, false
	}
	return recast[float32](b.data), true
}

// HostBytes returns b's own memory, if the host can address it.
func (b Buffer) HostBytes() (data []byte, ok bool) {
	if !b.onHost() {
		return nil, false
	}
	return b.data, true
}

// UnsafePointer returns b's address in its device's memory, to be handed to foreign code.
func (b Buffer) UnsafePointer() unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b.data)) }

func (b Buffer) onHost() bool { return b.device.driver() == nil }

func recast[To, From any](s []From) []To {
	var to To
	var from From
	n := uintptr(len(s)) * unsafe.Sizeof(from) / unsafe.Sizeof(to)
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*To)(unsafe.Pointer(&s[0])), n)
}
