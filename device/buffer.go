package device

import (
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// A Buffer is a view of consecutive elements in a device's memory. The zero Buffer is empty.
//
// The memory of a quantised buffer is whole blocks, so it may have elements on either side that the view leaves out.
type Buffer struct {
	device        Device
	data          []byte
	dtype         DType
	before, after uint8 // elements that are left out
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
	return len(b.data)/dtypes[b.dtype].bytes*b.dtype.Block() - int(b.before+b.after)
}

// Offset returns the place of b's first element in its block.
func (b Buffer) Offset() int { return int(b.before) }

// Size returns the number of bytes.
func (b Buffer) Size() int { return len(b.data) }

// Slice returns a view of elements lo up to hi. It panics if they are out of range.
func (b Buffer) Slice(lo, hi int) Buffer {
	if b.dtype.IsQuantised() {
		return b.sliceBlocks(lo, hi)
	}
	size := b.dtype.Size()
	b.data = slices.Clip(b.data)[lo*size : hi*size : hi*size]
	return b
}

func (b Buffer) sliceBlocks(lo, hi int) Buffer {
	if lo < 0 || lo > hi || hi > b.Len() {
		panic(fmt.Sprintf("device: a buffer of %d elements has none from %d to %d", b.Len(), lo, hi))
	}
	if lo == hi {
		return Buffer{device: b.device, dtype: b.dtype}
	}
	lo, hi = lo+b.Offset(), hi+b.Offset()
	b.data = slices.Clip(b.data[b.dtype.Bytes(lo-lo%cpu.Block):b.dtype.Bytes(hi)])
	b.before, b.after = uint8(lo%cpu.Block), uint8(-hi&(cpu.Block-1))
	return b
}

// As views the same bytes as elements of another type. It panics if they are not a whole number of its blocks.
func (b Buffer) As(t DType) Buffer {
	if !t.valid() || len(b.data)%t.Bytes(1) != 0 {
		panic(fmt.Sprintf("device: %d bytes cannot be viewed as %v", len(b.data), t))
	}
	b.dtype, b.before, b.after = t, 0, 0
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
// work queued on either, and src may be changed as soon as it returns. Quantised buffers must have the same
// Offset, and their blocks are copied whole.
func Copy(dst, src Buffer) error {
	if dst.Size() != src.Size() || dst.Size() > 0 && (dst.dtype != src.dtype || dst.before != src.before || dst.after != src.after) {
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
	staging := make([]byte, min(src.Size(), pieceLen))
	for lo := 0; lo < src.Size(); lo += pieceLen {
		hi := min(lo+pieceLen, src.Size())
		if err := src.device.driver().Download(staging[:hi-lo], src.data[lo:hi]); err != nil {
			return err
		}
		if err := dst.device.driver().Upload(dst.data[lo:hi], staging[:hi-lo]); err != nil {
			return err
		}
	}
	return nil
}

// ReadFloats copies b to dst, which has its length, widening 16-bit values and decoding quantised ones.
func (b Buffer) ReadFloats(dst []float32) error {
	if dtypes[b.dtype].decode == nil || b.Len() != len(dst) {
		return Copy(Floats(dst), b)
	}
	return b.inPieces(dst, func(piece Buffer, dst []float32) error {
		if piece.before+piece.after == 0 {
			return piece.decode(dst)
		}
		var block [cpu.Block]float32
		defer copy(dst, block[piece.before:])
		return piece.decode(block[:])
	})
}

// WriteFloats copies src to b, which has its length, rounding to a 16-bit type with ties to even. A quantised block
// that b has only part of is decoded, changed and encoded again.
func (b Buffer) WriteFloats(src []float32) error {
	if dtypes[b.dtype].encode == nil || b.Len() != len(src) {
		return Copy(b, Floats(src))
	}
	return b.inPieces(src, func(piece Buffer, src []float32) error {
		if piece.before+piece.after == 0 {
			return piece.encode(src)
		}
		var block [cpu.Block]float32
		if err := piece.decode(block[:]); err != nil {
			return err
		}
		copy(block[piece.before:], src)
		return piece.encode(block[:])
	})
}

// pieceLen keeps the memory small that values pass through on their way to or from another device.
const pieceLen = 32 << 10

// inPieces cuts b, and values that match it, into pieces that are whole blocks or part of one.
func (b Buffer) inPieces(values []float32, move func(piece Buffer, values []float32) error) (err error) {
	block := b.dtype.Block()
	for lo, n := 0, 0; lo < len(values) && err == nil; lo += n {
		n = min(len(values)-lo, pieceLen)
		if before := (b.Offset() + lo) % block; before > 0 || n < block {
			n = min(n, block-before)
		} else {
			n -= n % block
		}
		err = move(b.Slice(lo, lo+n), values[lo:lo+n])
	}
	return err
}

var stagings = sync.Pool{New: func() any { return new([2 * pieceLen]byte) }}

// decode and encode take values for the whole blocks of a piece.
func (b Buffer) decode(dst []float32) (err error) {
	data := b.data
	if !b.onHost() {
		staging := stagings.Get().(*[2 * pieceLen]byte)
		defer stagings.Put(staging)
		data = staging[:len(data)]
		err = b.device.driver().Download(data, b.data)
	}
	dtypes[b.dtype].decode(dst, data)
	return err
}

func (b Buffer) encode(src []float32) error {
	if b.onHost() {
		dtypes[b.dtype].encode(b.data, src)
		return nil
	}
	staging := stagings.Get().(*[2 * pieceLen]byte)
	defer stagings.Put(staging)
	dtypes[b.dtype].encode(staging[:len(b.data)], src)
	return b.device.driver().Upload(b.data, staging[:len(b.data)])
}
