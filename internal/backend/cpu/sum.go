package cpu

import (
	"math"
	"unsafe"

	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// Add sets dst to a + b. It may be either of them.
func Add(dst, a, b []float32) {
	checkLengths(len(dst), len(a), len(b))
	add(dst, a, b)
}

func addGo(dst, a, b []float32) {
	for i := range dst {
		dst[i] = a[i] + b[i]
	}
}

// Measure sets each of squares to the sum of the squares of the next norm.Block values, or of those that
// are left, and returns the largest magnitude: NaN if there is one.
func Measure(squares []float64, values []float32) float32 {
	checkLengths((len(values)+norm.Block-1)/norm.Block, len(squares))
	return math.Float32frombits(measure(squares, values))
}

// Deposit is Measure, and copies values to a dst that will not be read soon. It writes past the caches, and so
// saves fetching what it is about to replace. Other threads may not see the copy until this one has called [Settle].
func Deposit(dst []float32, squares []float64, values []float32) float32 {
	checkLengths(len(dst), len(values))
	checkLengths((len(values)+norm.Block-1)/norm.Block, len(squares))
	if uintptr(unsafe.Pointer(unsafe.SliceData(dst)))%(4*lanes) != 0 {
		return math.Float32frombits(depositGo(dst, squares, values))
	}
	return math.Float32frombits(deposit(dst, squares, values))
}

// Settle waits for what [Deposit] has written.
func Settle() { settle() }

// depositGo writes through the caches, and measures by whichever loop was chosen.
func depositGo(dst []float32, squares []float64, values []float32) (largest uint32) {
	copy(dst, values)
	return measure(squares, values)
}

// measureGo returns the bits of the largest magnitude, since magnitudes order as their bits do, with NaN last.
// It sums in the order that four vectors of four float64 values do. A float32's square is exact in float64,
// so it does not matter whether the product is fused.
func measureGo(squares []float64, values []float32) (largest uint32) {
	for block := range squares {
		var sums [16]float64
		for i, v := range values[block*norm.Block : min((block+1)*norm.Block, len(values))] {
			sums[i%len(sums)] += float64(v) * float64(v)
			largest = max(largest, math.Float32bits(v)&^signBit)
		}
		for half := len(sums) / 2; half > 0; half /= 2 {
			for i := range half {
				sums[i] += sums[i+half]
			}
		}
		squares[block] = sums[0]
	}
	return largest
}
