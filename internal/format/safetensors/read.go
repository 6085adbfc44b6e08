package safetensors

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

var floatTypes = map[string]device.DType{"F32": device.Float32, "BF16": device.BFloat16, "F16": device.Float16}

// Stored returns a tensor's type and its bytes, which can be read until Close. It fails unless the tensor has the given shape
// and is stored as F32, BF16 or F16.
func (f *Folder) Stored(name string, shape []int) (device.DType, *io.SectionReader, error) {
	e, found := f.entries[name]
	switch {
	case !found:
		return 0, nil, fmt.Errorf("%s: it has no tensor %q", f.path, name)
	case !slices.Equal(e.Shape, widened(shape)):
		return 0, nil, fmt.Errorf("%s: tensor %q has shape %v, not %v", e.path, name, e.Shape, shape)
	case floatTypes[e.DType] == 0:
		return 0, nil, fmt.Errorf("%s: tensor %q has type %s, not F32, BF16 or F16", e.path, name, e.DType)
	}
	return floatTypes[e.DType], e.data, nil
}

// Floats returns a function that reads the elements of what Stored finds, from an offset on, as float32, without allocating.
func (f *Folder) Floats(name string, shape []int) (func(dst []float32, offset int) error, error) {
	dtype, data, err := f.Stored(name, shape)
	if err != nil {
		return nil, err
	}
	return func(dst []float32, offset int) error {
		if offset < 0 || offset > Elements(shape)-len(dst) {
			return fmt.Errorf("reading %s: tensor %q has no elements %d to %d", f.Path(name), name, offset, offset+len(dst))
		}
		if err := compute.ReadAt(device.Floats(dst), data, dtype, offset); err != nil {
			return fmt.Errorf("reading %s: %w", f.Path(name), err)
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
