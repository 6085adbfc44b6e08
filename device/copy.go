package device

import (
	"fmt"

	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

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
