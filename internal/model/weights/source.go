package weights

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/zero"
)

// Source returns a tensor of a folder as weights of some shape. Once the file has been written to, or only touched, it gives
// only what it has given before, since an engine can tell whether that is the same.
func Source(folder *safetensors.Folder, name string, shape []int) (zero.Source, error) {
	dtype, stored, err := folder.Stored(name, shape)
	if err != nil {
		return zero.Source{}, err
	}
	data := &watched{stored: stored, changed: func() bool { return folder.Changed(name) }, lo: math.MaxInt64}
	return zero.Source{Name: folder.Path(name), DType: dtype, Data: data}, nil
}

type watched struct {
	stored  io.ReaderAt
	changed func() bool

	mu     sync.Mutex
	lo, hi int64 // the bytes that have been read lie between these
}

func (w *watched) ReadAt(p []byte, at int64) (int, error) {
	n, err := w.stored.ReadAt(p, at)
	w.mu.Lock()
	defer w.mu.Unlock()
	lo, hi := min(w.lo, at), max(w.hi, at+int64(len(p)))
	if (lo < w.lo || hi > w.hi) && w.changed() {
		return 0, errors.New("it has been written to while its weights were in use")
	}
	w.lo, w.hi = lo, hi
	return n, err
}

// checkedSource is Source for weights that must be finite. If they are transposed, the stored matrix has the reverse of their shape.
func checkedSource(folder *safetensors.Folder, name string, shape []int, transpose bool) (zero.Source, error) {
	if transpose {
		shape = []int{shape[1], shape[0]}
	}
	source, err := Source(folder, name, shape)
	if source.Data = (finite{source.Data, name, source.DType}); transpose {
		source.Data = transposed{source.Data, shape[0], shape[1], source.DType.Size()}
	}
	return source, err
}

// finite and transposed are read in whole elements only.
type finite struct {
	io.ReaderAt
	name  string
	dtype device.DType
}

// exponents masks those of all the values in eight bytes.
var exponents = map[device.DType]uint64{device.Float32: 0x7f8000007f800000, device.BFloat16: 0x7f807f807f807f80, device.Float16: 0x7c007c007c007c00}

func (f finite) ReadAt(p []byte, at int64) (int, error) {
	if n, err := f.ReaderAt.ReadAt(p, at); n < len(p) {
		return n, err
	}
	// Adding one to an exponent that is all ones carries into the sign's place.
	mask, carries, rest := exponents[f.dtype], uint64(0), p
	one := mask &^ (mask << 1)
	raised := func(values []byte) uint64 { return binary.LittleEndian.Uint64(values)&mask + one }
	for ; len(rest) >= 32; rest = rest[32:] {
		carries |= raised(rest) | raised(rest[8:]) | raised(rest[16:]) | raised(rest[24:])
	}
	var last [32]byte
	copy(last[:], rest)
	if carries |= raised(last[:]) | raised(last[8:]) | raised(last[16:]) | raised(last[24:]); carries&(mask+one) != 0 {
		return 0, fmt.Errorf("tensor %q holds a value that is not finite; use weights from a run that did not diverge", f.name)
	}
	return len(p), nil
}

// transposed reads a stored matrix column by column.
type transposed struct {
	stored           io.ReaderAt
	rows, cols, size int
}

func (t transposed) ReadAt(p []byte, at int64) (int, error) {
	lo, hi := int(at)/t.size, (int(at)+len(p))/t.size
	first := lo / t.rows
	run := make([]byte, ((hi+t.rows-1)/t.rows-first)*t.size)
	for row := range t.rows {
		if _, err := t.stored.ReadAt(run, int64(row*t.cols+first)*int64(t.size)); err != nil {
			return 0, err
		}
		for i := range len(run) / t.size {
			if element := (first+i)*t.rows + row; lo <= element && element < hi {
				copy(p[(element-lo)*t.size:], run[i*t.size:][:t.size])
			}
		}
	}
	return len(p), nil
}
