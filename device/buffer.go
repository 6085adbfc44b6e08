package device

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// A DType is the type of a buffer's elements. In a setting, the zero DType means "the default".
type DType uint8

// The element types.
const (
	Float32 DType = iota + 1
	BFloat16
	Float16
	Int32
	Byte
)

var dtypes = [...]struct {
	name string
	size int
}{
	Float32:  {"float32", 4},
	BFloat16: {"bfloat16", 2},
	Float16:  {"float16", 2},
	Int32:    {"int32", 4},
	Byte:     {"byte", 1},
}

func (t DType) valid() bool { return t > 0 && int(t) < len(dtypes) }

// Size returns the bytes in one element, or 0 if t is not one of the element types.
func (t DType) Size() int {
	if !t.valid() {
		return 0
	}
	return dtypes[t].size
}

// IsFloat reports whether t is Float32, BFloat16 or Float16.
func (t DType) IsFloat() bool { return t == Float32 || t == BFloat16 || t == Float16 }

// String returns the type's name, such as "bfloat16".
func (t DType) String() string {
	if !t.valid() {
		return fmt.Sprintf("DType(%d)", uint8(t))
	}
	return dtypes[t].name
}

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

// Copy copies src to dst, which has the same type and length, between any two devices. It comes after the
// work queued on either, and src may be changed as soon as it returns.
func Copy(dst, src Buffer) error {
	if dst.Size() != src.Size() || dst.Size() > 0 && dst.dtype != src.dtype {
		return fmt.Errorf("cannot copy %d %v values to a buffer of %d %v", src.Len(), src.dtype, dst.Len(), dst.dtype)
	}
	switch {
	case dst.onHost() && src.onHost():
		copy(dst.data, src.data)
		return nil
	case dst.onHost():
		return src.device.driver().Download(dst.data, src.data)
	case src.onHost():
		return dst.device.driver().Upload(dst.data, src.data)
	case dst.device.Holds(src):
		return dst.device.driver().Copy(dst.data, src.data)
	}
	return inPieces(src.Size(), func(lo, hi int, staging []byte) error {
		if err := src.device.driver().Download(staging, src.data[lo:hi]); err != nil {
			return err
		}
		return dst.device.driver().Upload(dst.data[lo:hi], staging)
	})
}

// ReadFloats copies b to dst, which has its length, widening 16-bit values.
func (b Buffer) ReadFloats(dst []float32) error {
	if b.dtype == Float32 || !b.dtype.IsFloat() || b.Len() != len(dst) {
		return Copy(Floats(dst), b)
	}
	widen := cpu.FromBFloat16
	if b.dtype == Float16 {
		widen = cpu.FromFloat16
	}
	return inPieces(len(dst), func(lo, hi int, staging []uint16) error {
		err := Copy(Halves(b.dtype, staging), b.Slice(lo, hi))
		widen(dst[lo:hi], staging)
		return err
	})
}

// WriteFloats copies src to b, which has its length, rounding to a 16-bit type with ties to even.
func (b Buffer) WriteFloats(src []float32) error {
	if b.dtype == Float32 || !b.dtype.IsFloat() || b.Len() != len(src) {
		return Copy(b, Floats(src))
	}
	narrow := cpu.ToBFloat16
	if b.dtype == Float16 {
		narrow = cpu.ToFloat16
	}
	return inPieces(len(src), func(lo, hi int, staging []uint16) error {
		narrow(staging, src[lo:hi])
		return Copy(b.Slice(lo, hi), Halves(b.dtype, staging))
	})
}

// inPieces walks n elements through a staging slice that stays small whatever n is.
func inPieces[T any](n int, move func(lo, hi int, staging []T) error) error {
	staging := make([]T, min(n, 32<<10))
	for lo := 0; lo < n; lo += len(staging) {
		hi := min(lo+len(staging), n)
		if err := move(lo, hi, staging[:hi-lo]); err != nil {
			return err
		}
	}
	return nil
}
