// Package gguf writes version 3 of the file format that llama.cpp reads: typed metadata, a list of tensors, and then
// their values. It knows nothing of models.
package gguf

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"
)

// alignment is the format's default, for the start of each tensor's values.
const alignment = 32

// A File is all that is written.
type File struct {
	// Metadata holds a uint32, float32, bool, string, []int32, []float32 or []string under each key.
	Metadata map[string]any
	Tensors  []Tensor
}

// A Tensor is a source of float32 values.
type Tensor struct {
	Name string
	// Shape is in PyTorch's order, with the length of a row last. The Type must be one that [Type.Holds] such rows.
	Shape []int
	Type  Type
	// Values hands all of them to put in order, some whole rows at a time.
	Values func(put func([]float32) error) error
}

func (t Tensor) bytes() int64 {
	n := int64(1)
	for _, size := range t.Shape {
		n *= int64(size)
	}
	return t.Type.bytes(n)
}

func padding(size int64) int64 { return -size & (alignment - 1) }

// Write streams the file.
func (f *File) Write(w io.Writer) error {
	if _, err := w.Write(f.header()); err != nil {
		return err
	}
	var e encoder
	for _, t := range f.Tensors {
		left := t.bytes()
		err := t.Values(func(values []float32) error {
			data, err := e.encode(t.Type, values)
			if err != nil {
				return fmt.Errorf("tensor %q %w", t.Name, err)
			}
			left -= int64(len(data))
			_, err = w.Write(data)
			return err
		})
		if err != nil {
			return err
		}
		if left != 0 {
			panic(fmt.Sprintf("gguf: the values of %s do not fill its shape %v", t.Name, t.Shape))
		}
		if _, err := w.Write(make([]byte, padding(t.bytes()))); err != nil {
			return err
		}
	}
	return nil
}

// Size returns the length of the file.
func (f *File) Size() int64 {
	size := int64(len(f.header()))
	for _, t := range f.Tensors {
		size += t.bytes() + padding(t.bytes())
	}
	return size
}

func (f *File) header() []byte {
	const version = 3
	h := header("GGUF")
	h.put(uint32(version), uint64(len(f.Tensors)), uint64(len(f.Metadata)))
	for _, key := range slices.Sorted(maps.Keys(f.Metadata)) {
		h.put(key)
		h.putTyped(f.Metadata[key])
	}
	var offset int64
	for _, t := range f.Tensors {
		h.put(t.Name, uint32(len(t.Shape)))
		for _, size := range slices.Backward(t.Shape) {
			h.put(uint64(size))
		}
		h.put(t.Type, offset)
		offset += t.bytes() + padding(t.bytes())
	}
	return append(h, make([]byte, padding(int64(len(h))))...)
}

// The types of metadata, by the format's numbers.
const (
	kindUint32 uint32 = iota + 4
	kindInt32
	kindFloat32
	kindBool
	kindString
	kindArray
)

type header []byte

// put appends strings and values of a fixed size.
func (h *header) put(values ...any) {
	for _, value := range values {
		if text, ok := value.(string); ok {
			*h = append(binary.LittleEndian.AppendUint64(*h, uint64(len(text))), text...)
		} else {
			*h, _ = binary.Append(*h, binary.LittleEndian, value) // which fails only for other types
		}
	}
}

func (h *header) putTyped(value any) {
	switch value := value.(type) {
	case uint32:
		h.put(kindUint32, value)
	case float32:
		h.put(kindFloat32, value)
	case bool:
		h.put(kindBool, value)
	case string:
		h.put(kindString, value)
	case []int32:
		h.put(kindArray, kindInt32, uint64(len(value)), value)
	case []float32:
		h.put(kindArray, kindFloat32, uint64(len(value)), value)
	case []string:
		h.put(kindArray, kindString, uint64(len(value)))
		for _, text := range value {
			h.put(text)
		}
	default:
		panic(fmt.Sprintf("gguf: metadata cannot be a %T", value))
	}
}
