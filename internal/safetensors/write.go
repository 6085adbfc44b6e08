package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	"github.com/zeroshard/zeroshard/device"
)

// pieceLen is how many elements Write holds at once, unless one row is longer.
const pieceLen = 256 << 10

// A Tensor is a source of float32 values, with at least one dimension and no empty one.
type Tensor struct {
	Name  string
	Shape []int
	// ReadRows fills dst with indices lo up to hi of the first dimension.
	ReadRows func(dst []float32, lo, hi int) error
}

// Write writes tensors as F32, in order, marked as laid out for PyTorch.
func Write(w io.Writer, tensors []Tensor) error {
	if err := writeHeader(w, tensors); err != nil {
		return err
	}
	longest := pieceLen
	for _, t := range tensors {
		longest = max(longest, t.rowLen())
	}
	buf := make([]float32, longest)
	for _, t := range tensors {
		if err := t.writeData(w, buf); err != nil {
			return err
		}
	}
	return nil
}

func writeHeader(w io.Writer, tensors []Tensor) error {
	fields := map[string]any{metadataKey: map[string]string{"format": "pt"}}
	var end int64
	for _, t := range tensors {
		if fields[t.Name] != nil {
			return fmt.Errorf("the name %q is taken", t.Name)
		}
		begin := end
		end += 4 * int64(t.Shape[0]) * int64(t.rowLen())
		fields[t.Name] = entry{"F32", widened(t.Shape), []int64{begin, end}}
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

func (t Tensor) writeData(w io.Writer, buf []float32) error {
	rows, rowLen := t.Shape[0], t.rowLen()
	stride := max(1, pieceLen/rowLen)
	for lo := 0; lo < rows; lo += stride {
		hi := min(lo+stride, rows)
		piece := buf[:(hi-lo)*rowLen]
		if err := t.ReadRows(piece, lo, hi); err != nil {
			return err
		}
		if _, err := w.Write(bytesOf(device.Floats(piece))); err != nil {
			return err
		}
	}
	return nil
}

func (t Tensor) rowLen() int {
	n := 1
	for _, dim := range t.Shape[1:] {
		n *= dim
	}
	return n
}

func widened(shape []int) []int64 {
	wide := make([]int64, len(shape))
	for i, n := range shape {
		wide[i] = int64(n)
	}
	return wide
}
