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

// A Count is a scalar that is stored as I64.
type Count struct {
	Name  string
	Value int64
}

// Write writes tensors as F32, in order, marked as laid out for PyTorch. Counts go before them, where they are aligned.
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
	buf := make([]float32, longest)
	for _, t := range tensors {
		if err := t.writeData(w, buf); err != nil {
			return err
		}
	}
	return nil
}

func writeHeader(w io.Writer, tensors []Tensor, counts []Count) error {
	fields := map[string]any{metadataKey: map[string]string{"format": "pt"}}
	var end int64
	var taken error
	add := func(name, dtype string, shape []int, elements int64) {
		if fields[name] != nil {
			taken = fmt.Errorf("the name %q is taken", name)
		}
		begin := end
		end += elementBytes[dtype] * elements
		fields[name] = entry{dtype, widened(shape), []int64{begin, end}}
	}
	for _, c := range counts {
		add(c.Name, "I64", nil, 1)
	}
	for _, t := range tensors {
		add(t.Name, "F32", t.Shape, int64(t.Shape[0])*int64(t.rowLen()))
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
