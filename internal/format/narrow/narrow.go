// Package narrow rounds float32 values to the type in which a file stores them.
package narrow

import (
	"fmt"
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// An OverflowError refuses a finite value that its stored type would round to infinity.
type OverflowError struct {
	Value float32
	Type  fmt.Stringer
}

func (e *OverflowError) Error() string {
	return fmt.Sprintf("holds %v, which is too large for %v", e.Value, e.Type)
}

// A Rounder rounds pieces of tensors, in memory that it uses again.
type Rounder struct{ bits []uint16 }

// Bytes rounds to nearest with ties to even, as PyTorch does. The result is little-endian, as every supported processor
// is, and lasts until the next call.
func (r *Rounder) Bytes(dtype device.DType, values []float32) ([]byte, error) {
	stored := device.Floats(values)
	if dtype != device.Float32 {
		round, infinity := cpu.ToBFloat16, uint16(0x7f80)
		if dtype == device.Float16 {
			round, infinity = cpu.ToFloat16, 0x7c00
		}
		r.bits = slices.Grow(r.bits[:0], len(values))[:len(values)]
		round(r.bits, values)
		for i, bits := range r.bits {
			if bits<<1 == infinity<<1 && !math.IsInf(float64(values[i]), 0) { // of either sign
				return nil, &OverflowError{values[i], dtype}
			}
		}
		stored = device.Halves(dtype, r.bits)
	}
	data, _ := stored.HostBytes()
	return data, nil
}
