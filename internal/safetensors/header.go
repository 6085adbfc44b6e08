// Package safetensors reads and writes Hugging Face's format for weights, a piece at a time, so that no
// tensor need be in memory whole.
//
// A file is a little-endian uint64, a JSON header of that length, and the tensors' bytes with no gaps.
package safetensors

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
)

// MaxHeaderBytes is the longest header that is read. It has room for about 100,000 tensors.
const MaxHeaderBytes = 16 << 20

const metadataKey = "__metadata__"

var elementBytes = map[string]int64{
	"BOOL": 1, "U8": 1, "I8": 1, "F8_E4M3": 1, "F8_E5M2": 1,
	"U16": 2, "I16": 2, "F16": 2, "BF16": 2,
	"U32": 4, "I32": 4, "F32": 4,
	"U64": 8, "I64": 8, "F64": 8,
}

// An entry describes one tensor in the header.
type entry struct {
	DType   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"` // of its first byte and the one after its last, from the header's end
}

// size returns the bytes that the type and shape call for.
func (e entry) size() (int64, error) {
	size, ok := elementBytes[e.DType]
	if !ok {
		return 0, fmt.Errorf("has the unknown type %q", e.DType)
	}
	for _, n := range e.Shape {
		if n < 0 || n > 0 && size > math.MaxInt64/int64(n) {
			return 0, fmt.Errorf("has the impossible shape %v", e.Shape)
		}
		size *= int64(n)
	}
	return size, nil
}

func parseEntry(text []byte) (entry, error) {
	var e entry
	if err := json.Unmarshal(text, &e); err != nil || e.Shape == nil || len(e.Offsets) != 2 {
		return e, errors.New("lacks a valid dtype, shape or data_offsets")
	}
	size, err := e.size()
	if err != nil {
		return e, err
	}
	if begin, end := e.Offsets[0], e.Offsets[1]; begin < 0 || end < begin || end-begin != size {
		return e, fmt.Errorf("lies at bytes %d to %d, but %s of shape %v takes %d", begin, end, e.DType, e.Shape, size)
	}
	return e, nil
}

// parseHeader accepts only entries that cover the dataBytes after the header exactly once.
func parseHeader(text []byte, dataBytes int64) (map[string]entry, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, fmt.Errorf("its header is not a JSON object (%w)", err)
	}
	delete(fields, metadataKey)
	entries := make(map[string]entry, len(fields))
	names := make([]string, 0, len(fields))
	for name, field := range fields {
		e, err := parseEntry(field)
		if err != nil {
			return nil, fmt.Errorf("tensor %q %w", name, err)
		}
		entries[name], names = e, append(names, name)
	}
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(slices.Compare(entries[a].Offsets, entries[b].Offsets), cmp.Compare(a, b))
	})
	var end int64
	for _, name := range names {
		if begin := entries[name].Offsets[0]; begin != end {
			return nil, fmt.Errorf("tensor %q starts at byte %d, but the one before ends at %d", name, begin, end)
		}
		end = entries[name].Offsets[1]
	}
	if end != dataBytes {
		return nil, fmt.Errorf("its header claims %d bytes of tensors and it holds %d", end, dataBytes)
	}
	return entries, nil
}
