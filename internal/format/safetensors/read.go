package safetensors

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// lfsPointer begins the few lines that Git leaves in place of a large file which it did not fetch.
const lfsPointer = "version https://git-lfs"

const cutShort = "it is cut short; download or copy it again"

// A Reader reads the tensors of a file whose header it has checked. It is safe for concurrent use.
type Reader struct {
	data    *io.SectionReader
	entries map[string]entry
}

// NewReader reads the header of a file of the given size.
func NewReader(file io.ReaderAt, size int64) (*Reader, error) {
	head := make([]byte, min(size, int64(len(lfsPointer))))
	if _, err := io.ReadFull(io.NewSectionReader(file, 0, size), head); err != nil {
		return nil, err
	}
	if len(head) < 8 {
		return nil, errors.New("it has no header: " + cutShort)
	}
	if string(head) == lfsPointer {
		return nil, errors.New("it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder")
	}
	length := binary.LittleEndian.Uint64(head)
	if length > maxJSONBytes && pickled(head) {
		return nil, errPickle
	}
	if length > maxJSONBytes {
		return nil, fmt.Errorf("it is not a safetensors file, or is over the limit: it claims a header of %d bytes, where %d is the most", length, maxJSONBytes)
	}
	if int64(length) > size-8 {
		return nil, fmt.Errorf("it claims a header of %d bytes and holds %d: %s", length, size-8, cutShort)
	}
	start := 8 + int64(length)
	entries, err := parseHeader(io.NewSectionReader(file, 8, int64(length)), size-start)
	if err != nil {
		return nil, err
	}
	return &Reader{io.NewSectionReader(file, start, size-start), entries}, nil
}

// Names returns the names of the tensors, sorted.
func (r *Reader) Names() []string { return slices.Sorted(maps.Keys(r.entries)) }

// Floats returns a function that reads the elements of a tensor from an offset on, as float32, without allocating.
// It fails unless the tensor has the given shape and is stored as F32, BF16 or F16.
func (r *Reader) Floats(name string, shape []int) (func(dst []float32, offset int) error, error) {
	e, ok := r.entries[name]
	if !ok {
		return nil, fmt.Errorf("it has no tensor %q", name)
	}
	if !slices.Equal(e.Shape, widened(shape)) {
		return nil, fmt.Errorf("tensor %q has shape %v, not %v", name, e.Shape, shape)
	}
	read, ok := readers[e.DType]
	if !ok {
		return nil, fmt.Errorf("tensor %q has type %s, not F32, BF16 or F16", name, e.DType)
	}
	width := elementBytes[e.DType]
	n := (e.Offsets[1] - e.Offsets[0]) / width
	return func(dst []float32, offset int) error {
		if offset < 0 || int64(offset) > n-int64(len(dst)) {
			return fmt.Errorf("tensor %q has no elements %d to %d", name, offset, offset+len(dst))
		}
		if len(dst) == 0 {
			return nil
		}
		return read(dst, r.data, e.Offsets[0]+int64(offset)*width)
	}, nil
}

// Count returns the value of a tensor, and whether that is one I64.
func (r *Reader) Count(name string) (n int64, ok bool, err error) {
	e := r.entries[name]
	if e.DType != "I64" || e.Offsets[1]-e.Offsets[0] != 8 {
		return 0, false, nil
	}
	err = binary.Read(io.NewSectionReader(r.data, e.Offsets[0], 8), binary.LittleEndian, &n)
	return n, err == nil, err
}

// Raw returns a tensor's type as the format names it, and its bytes. There must be such a tensor.
func (r *Reader) Raw(name string) (dtype string, data *io.SectionReader) {
	e := r.entries[name]
	return e.DType, io.NewSectionReader(r.data, e.Offsets[0], e.Offsets[1]-e.Offsets[0])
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
