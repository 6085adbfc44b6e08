package safetensors

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// Floats returns a function that reads the elements of a tensor from an offset on, as float32, without allocating.
// It fails unless the tensor has the given shape and is stored as F32, BF16 or F16. The function works until Close.
func (f *Folder) Floats(name string, shape []int) (func(dst []float32, offset int) error, error) {
	e, found := f.entries[name]
	read, width := readers[e.DType], elementBytes[e.DType]
	switch {
	case !found:
		return nil, fmt.Errorf("%s: it has no tensor %q", f.path, name)
	case !slices.Equal(e.Shape, widened(shape)):
		return nil, fmt.Errorf("%s: tensor %q has shape %v, not %v", e.path, name, e.Shape, shape)
	case read == nil:
		return nil, fmt.Errorf("%s: tensor %q has type %s, not F32, BF16 or F16", e.path, name, e.DType)
	}
	return func(dst []float32, offset int) error {
		if offset < 0 || int64(offset) > e.data.Size()/width-int64(len(dst)) {
			return fmt.Errorf("reading %s: tensor %q has no elements %d to %d", e.path, name, offset, offset+len(dst))
		}
		if err := read(dst, e.data, int64(offset)*width); err != nil {
			return fmt.Errorf("reading %s: %w", e.path, err)
		}
		return nil
	}, nil
}

// Count returns the value of a tensor, and whether that is one I64.
func (f *Folder) Count(name string) (n int64, ok bool, err error) {
	if e := f.entries[name]; e.DType != "I64" || e.data.Size() != 8 {
		return 0, false, nil
	}
	_, data := f.Raw(name)
	if err := binary.Read(data, binary.LittleEndian, &n); err != nil {
		return 0, false, fmt.Errorf("reading %s: %w", f.Path(name), err)
	}
	return n, true, nil
}

// Raw returns a tensor's type as the format names it, and its bytes. There must be such a tensor.
func (f *Folder) Raw(name string) (dtype string, data *io.SectionReader) {
	e := f.entries[name]
	return e.DType, io.NewSectionReader(e.data, 0, e.data.Size())
}

// A floatReader fills dst from the elements that start at a byte of data.
type floatReader func(dst []float32, data io.ReaderAt, at int64) error

var readers = map[string]floatReader{
	"F32":  func(dst []float32, data io.ReaderAt, at int64) error { return readAt(device.Floats(dst), data, at) },
	"BF16": halfReader(device.BFloat16, cpu.FromBFloat16),
	"F16":  halfReader(device.Float16, cpu.FromFloat16),
}

type staging [64 << 10]uint16

var stagings = sync.Pool{New: func() any { return new(staging) }}

func halfReader(dtype device.DType, widen func([]float32, []uint16)) floatReader {
	return func(dst []float32, data io.ReaderAt, at int64) error {
		bits := stagings.Get().(*staging)
		defer stagings.Put(bits)
		for lo := 0; lo < len(dst); lo += len(bits) {
			n := min(len(dst)-lo, len(bits))
			if err := readAt(device.Halves(dtype, bits[:n]), data, at+2*int64(lo)); err != nil {
				return err
			}
			widen(dst[lo:lo+n], bits[:n])
		}
		return nil
	}
}

func readAt(dst device.Buffer, data io.ReaderAt, at int64) error {
	if n, err := data.ReadAt(bytesOf(dst), at); n < dst.Size() {
		return err
	}
	return nil
}

// bytesOf views host values as the format stores them: every supported processor is little-endian too.
func bytesOf(values device.Buffer) []byte {
	data, _ := values.HostBytes()
	return data
}
