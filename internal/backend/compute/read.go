package compute

import (
	"io"
	"sync"

	"github.com/zeroshard/zeroshard/device"
)

const readPiece = 64 << 10

var readStagings = sync.Pool{New: func() any { return new([readPiece]float32) }}

// ReadAt fills dst, on the host, from an element on of stored values of some type, converting them if dst has another.
// They are little-endian, as every supported processor is.
func ReadAt(dst device.Buffer, stored io.ReaderAt, dtype device.DType, offset int) error {
	if dst.DType() == dtype {
		data, _ := dst.HostBytes()
		if n, err := stored.ReadAt(data, int64(dtype.Bytes(offset))); n < len(data) {
			return err
		}
		return nil
	}
	staging := readStagings.Get().(*[readPiece]float32)
	defer readStagings.Put(staging)
	for lo := 0; lo < dst.Len(); lo += readPiece {
		n := min(readPiece, dst.Len()-lo)
		piece := device.Floats(staging[:]).As(dtype).Slice(0, n)
		if err := ReadAt(piece, stored, dtype, offset+lo); err != nil {
			return err
		}
		Convert{Dst: dst.Slice(lo, lo+n), Src: piece}.Run()
	}
	return nil
}
