// Package safetensors reads and writes Hugging Face's format for weights, a piece at a time, so that no
// tensor need be in memory whole.
//
// A file is a little-endian uint64, a JSON header of that length, and the tensors' bytes with no gaps.
package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"

	"github.com/zeroshard/zeroshard/internal/format/jsonwalk"
)

const metadataKey = "__metadata__"

// Limits on a header or an index, far above those of real models.
const (
	maxJSONBytes  = 16 << 20
	maxKeys       = 200_000 // in one object
	maxDimensions = 64
)

var elementBytes = map[string]int64{
	"BOOL": 1, "U8": 1, "I8": 1, "F8_E4M3": 1, "F8_E5M2": 1, "F8_E8M0": 1,
	"U16": 2, "I16": 2, "F16": 2, "BF16": 2,
	"U32": 4, "I32": 4, "F32": 4,
	"U64": 8, "I64": 8, "F64": 8, "C64": 8,
}

// An entry describes one tensor in the header.
type entry struct {
	DType   string  `json:"dtype"`
	Shape   []int64 `json:"shape"`
	Offsets []int64 `json:"data_offsets"` // of its first byte and the one after its last, from the header's end

	path   string            // of the file that it was read from
	data   *io.SectionReader // its bytes there
	opened fs.FileInfo       // that file as it was then, if the folder opened it
	file   *os.File
}

// size returns the bytes that the type and shape call for.
func (e entry) size() (int64, error) {
	size, ok := elementBytes[e.DType]
	if !ok {
		return 0, fmt.Errorf("has the unknown type %.40q", e.DType)
	}
	for _, n := range e.Shape {
		if n < 0 || n > 0 && size > math.MaxInt64/n {
			return 0, fmt.Errorf("has the impossible shape %v", e.Shape)
		}
		size *= n
	}
	return size, nil
}

// parseObject calls member for each key of the one object in r. What is not JSON is refused before it is held.
func parseObject(r io.Reader, member func(d *jsonwalk.Decoder, key string) error) error {
	d := jsonwalk.NewDecoder(r, maxJSONBytes)
	d.UseNumber()
	if err := d.Object(maxKeys, func(key string) error { return member(d, key) }); err != nil {
		return err
	}
	return d.End()
}

func readString(d *jsonwalk.Decoder) (string, error) {
	token, err := d.Token()
	s, ok := token.(string)
	if err == nil && !ok {
		err = errors.New("not a string")
	}
	return s, err
}

func readIntegers(d *jsonwalk.Decoder, most int) ([]int64, error) {
	list := []int64{}
	if err := d.Array(most, func() error {
		token, _ := d.Token() // One that is in error is no number.
		number, _ := token.(json.Number)
		n, err := number.Int64()
		list = append(list, n)
		return err
	}); err != nil {
		return nil, fmt.Errorf("not a list of at most %d integers", most)
	}
	return list, nil
}

func readEntry(d *jsonwalk.Decoder) (e entry, err error) {
	if err := d.Object(maxKeys, func(key string) (err error) {
		switch key {
		case "dtype":
			e.DType, err = readString(d)
		case "shape":
			e.Shape, err = readIntegers(d, maxDimensions)
		case "data_offsets":
			e.Offsets, err = readIntegers(d, 2)
		default:
			err = d.Skip()
		}
		return err
	}); err != nil {
		return e, fmt.Errorf("lacks a valid dtype, shape or data_offsets (%w)", err)
	}
	if e.Shape == nil || len(e.Offsets) != 2 {
		return e, errors.New("lacks a valid shape or data_offsets")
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

// lfsPointer begins the few lines that Git leaves in place of a large file which it did not fetch.
const lfsPointer = "version https://git-lfs"

const cutShort = "it is cut short; download or copy it again"

// readHeader returns the entries of a file of the given size.
func readHeader(path string, file io.ReaderAt, size int64) (map[string]entry, error) {
	head := make([]byte, min(size, int64(len(lfsPointer))))
	if _, err := io.ReadFull(io.NewSectionReader(file, 0, size), head); err != nil {
		return nil, err
	}
	if len(head) < 8 {
		return nil, errors.New("it has no header: " + cutShort)
	}
	length := binary.LittleEndian.Uint64(head)
	switch {
	case string(head) == lfsPointer:
		return nil, errors.New("it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder")
	case length > maxJSONBytes && pickled(head):
		return nil, errPickle
	case length > maxJSONBytes:
		return nil, fmt.Errorf("it is not a safetensors file, or is over the limit: it claims a header of %d bytes, where %d is the most",
			length, maxJSONBytes)
	case int64(length) > size-8:
		return nil, fmt.Errorf("it claims a header of %d bytes and holds %d: %s", length, size-8, cutShort)
	}
	start := 8 + int64(length)
	entries, err := parseHeader(io.NewSectionReader(file, 8, int64(length)), size-start)
	for name, e := range entries {
		e.path, e.data = path, io.NewSectionReader(file, start+e.Offsets[0], e.Offsets[1]-e.Offsets[0])
		entries[name] = e
	}
	return entries, err
}

// parseHeader accepts only entries that cover the dataBytes after the header exactly once.
func parseHeader(r io.Reader, dataBytes int64) (map[string]entry, error) {
	entries := map[string]entry{}
	if err := parseObject(r, func(d *jsonwalk.Decoder, name string) (err error) {
		if name == metadataKey {
			return d.Skip()
		}
		if entries[name], err = readEntry(d); err != nil {
			return fmt.Errorf("tensor %q %w", name, err)
		}
		return nil
	}); err != nil {
		return nil, fmt.Errorf("its header is damaged: %w", err)
	}
	names := slices.SortedFunc(maps.Keys(entries), func(a, b string) int {
		return cmp.Or(slices.Compare(entries[a].Offsets, entries[b].Offsets), cmp.Compare(a, b))
	})
	var end int64
	for _, name := range names {
		if begin := entries[name].Offsets[0]; begin != end {
			return nil, fmt.Errorf("tensor %q starts at byte %d, but the one before ends at %d", name, begin, end)
		}
		end = entries[name].Offsets[1]
	}
	if end > dataBytes {
		return nil, fmt.Errorf("its header claims %d bytes of tensors and it holds %d: %s", end, dataBytes, cutShort)
	}
	if end < dataBytes {
		return nil, fmt.Errorf("its header claims %d bytes of tensors and it holds %d", end, dataBytes)
	}
	return entries, nil
}
