package safetensors

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/zeroshard/zeroshard/device"
)

// A Reader reads the tensors of a file whose header it has checked. It is safe for concurrent use.
type Reader struct {
	data    *io.SectionReader
	entries map[string]entry
}

// NewReader reads the header of a file of the given size.
func NewReader(file io.ReaderAt, size int64) (*Reader, error) {
	r := io.NewSectionReader(file, 0, size)
	var length uint64
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return nil, fmt.Errorf("it has no header (%w)", err)
	}
	if limit := min(size-8, MaxHeaderBytes); length > uint64(limit) {
		return nil, fmt.Errorf("it is truncated or not a safetensors file: it claims a header of %d bytes, where %d is the most", length, limit)
	}
	header := make([]byte, length)
	if _, err := io.ReadFull(r, header); err != nil {
		return nil, err
	}
	start := 8 + int64(length)
	entries, err := parseHeader(header, size-start)
	if err != nil {
		return nil, err
	}
	return &Reader{io.NewSectionReader(file, start, size-start), entries}, nil
}

// Names returns the names of the tensors, sorted.
func (r *Reader) Names() []string { return slices.Sorted(maps.Keys(r.entries)) }

// Floats returns a function that reads the elements of a tensor from an offset on, as float32. It fails unless
// the tensor has the given shape and is stored as F32, BF16 or F16.
func (r *Reader) Floats(name string, shape []int) (func(dst []float32, offset int) error, error) {
	e, ok := r.entries[name]
	if !ok {
		return nil, fmt.Errorf("it has no tensor %q", name)
	}
	if !slices.Equal(e.Shape, shape) {
		return nil, fmt.Errorf("tensor %q has shape %v, not %v", name, e.Shape, shape)
	}
	dtype, ok := map[string]device.DType{"F32": device.Float32, "BF16": device.BFloat16, "F16": device.Float16}[e.DType]
	if !ok {
		return nil, fmt.Errorf("tensor %q has type %s, not F32, BF16 or F16", name, e.DType)
	}
	return func(dst []float32, offset int) error {
		begin := e.Offsets[0] + int64(offset)*int64(dtype.Size())
		rest := io.NewSectionReader(r.data, begin, e.Offsets[1]-begin)
		if dtype == device.Float32 {
			return binary.Read(rest, binary.LittleEndian, dst)
		}
		bits := make([]uint16, len(dst))
		if err := binary.Read(rest, binary.LittleEndian, bits); err != nil {
			return err
		}
		return device.Halves(dtype, bits).ReadFloats(dst)
	}, nil
}
