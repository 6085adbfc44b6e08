package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/narrow"
)

// pieceLen is how many elements Write holds at once, unless one row is longer.
const pieceLen = 256 << 10

// A Tensor is a source of float32 values.
type Tensor struct {
	Name  string
	Shape []int
	// ReadRows fills dst with rows lo up to hi. It is asked for each row once, in order.
	ReadRows func(dst []float32, lo, hi int) error
	// Flat makes each element a row, for a source that can stop anywhere. Otherwise the first dimension counts rows.
	Flat bool
	// DType is the floating type that it is stored in. Zero means float32.
	DType device.DType
}

// A Count is a scalar that is stored as I64.
type Count struct {
	Name  string
	Value int64
}

// Write writes counts and then tensors, in order, marked as laid out for PyTorch. All are aligned if the wider types
// come first.
func Write(w io.Writer, tensors []Tensor, counts ...Count) error {
	if err := writeHeader(w, tensors, counts); err != nil {
		return err
	}
	for _, c := range counts {
		if err := binary.Write(w, binary.LittleEndian, c.Value); err != nil {
			return err
		}
	}
	longest := pieceLen
	for _, t := range tensors {
		longest = max(longest, t.rowLen())
	}
	buf, rounder := make([]float32, longest), new(narrow.Rounder)
	for _, t := range tensors {
		if err := t.writeData(w, buf, rounder); err != nil {
			return err
		}
	}
	return nil
}

func writeHeader(w io.Writer, tensors []Tensor, counts []Count) error {
	fields := map[string]any{metadataKey: map[string]string{"format": "pt"}}
	var end int64
	var taken error
	add := func(name, dtype string, dims []int) {
		if fields[name] != nil {
			taken = fmt.Errorf("the name %q is taken", name)
		}
		begin := end
		end += elementBytes[dtype] * int64(Elements(dims))
		fields[name] = entry{DType: dtype, Shape: widened(dims), Offsets: []int64{begin, end}}
	}
	for _, c := range counts {
		add(c.Name, "I64", nil)
	}
	for _, t := range tensors {
		add(t.Name, typeNames[t.dtype()], t.Shape)
	}
	if taken != nil {
		return taken
	}
	header, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	for len(header)%8 != 0 { // Readers that map the file need its tensors aligned.
		header = append(header, ' ')
	}
	_, err = w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	return err
}

func (t Tensor) writeData(w io.Writer, buf []float32, rounder *narrow.Rounder) error {
	rowLen := t.rowLen()
	rows, stride := Elements(t.Shape)/rowLen, max(1, pieceLen/rowLen)
	for lo := 0; lo < rows; lo += stride {
		hi := min(lo+stride, rows)
		piece := buf[:(hi-lo)*rowLen]
		if err := t.ReadRows(piece, lo, hi); err != nil {
			return err
		}
		stored, err := rounder.Bytes(t.dtype(), piece)
		if err != nil {
			return fmt.Errorf("tensor %q %w", t.Name, err)
		}
		if _, err := w.Write(stored); err != nil {
			return err
		}
	}
	return nil
}

// Bytes returns the size of the tensor's values in a file.
func (t Tensor) Bytes() int64 { return int64(Elements(t.Shape)) * int64(t.dtype().Size()) }

func (t Tensor) dtype() device.DType { return cmp.Or(t.DType, device.Float32) }

func (t Tensor) rowLen() int {
	if t.Flat || len(t.Shape) == 0 {
		return 1
	}
	return max(1, Elements(t.Shape[1:]))
}

func widened(dims []int) []int64 {
	wide := make([]int64, len(dims))
	for i, n := range dims {
		wide[i] = int64(n)
	}
	return wide
}

// Elements returns the number of elements in a shape that is known not to overflow. A scalar has one.
func Elements(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

var typeNames = map[device.DType]string{device.Float32: "F32", device.BFloat16: "BF16", device.Float16: "F16"}
