package safetensors

import (
	"fmt"
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

var typeNames = map[device.DType]string{device.Float32: "F32", device.BFloat16: "BF16", device.Float16: "F16"}

// An OverflowError refuses a finite value that its stored type would round to infinity.
type OverflowError struct {
	Value float32
	DType device.DType
}

func (e *OverflowError) Error() string {
	return fmt.Sprintf("holds %v, which is too large for %v", e.Value, e.DType)
}

// A narrower rounds pieces of tensors to their stored type, in memory that it uses again.
type narrower struct{ bits []uint16 }

// to rounds to nearest with ties to even, as PyTorch does. The result lasts until the next call.
func (n *narrower) to(dtype device.DType, values []float32) (device.Buffer, error) {
	if dtype == device.Float32 {
		return device.Floats(values), nil
	}
	round, infinity := cpu.ToBFloat16, uint16(0x7f80)
	if dtype == device.Float16 {
		round, infinity = cpu.ToFloat16, 0x7c00
	}
	n.bits = slices.Grow(n.bits[:0], max(pieceLen, len(values)))[:len(values)]
	round(n.bits, values)
	for i, bits := range n.bits {
		if bits<<1 == infinity<<1 && !math.IsInf(float64(values[i]), 0) { // of either sign
			return device.Buffer{}, &OverflowError{values[i], dtype}
		}
	}
	return device.Halves(dtype, n.bits), nil
}
