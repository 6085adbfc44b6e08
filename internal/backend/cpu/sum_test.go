package cpu

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

func TestAddTwins(t *testing.T) {
	for n := range 70 {
		compareTwins(t, add, addGo, anyValues, func(add func(dst, a, b []float32), b *bench) {
			dst := b.operand(n)
			add(dst, b.operand(n), b.operand(n))
			add(dst, dst, b.operand(n))
		})
	}
}

func TestMeasureTwins(t *testing.T) {
	for _, blocks := range []int{0, 1, 2, 5} {
		for n := blocks * norm.Block; n < blocks*norm.Block+70; n++ {
			compareTwins(t, measure, measureGo, anyValues, func(measure func([]float64, []float32) uint32, b *bench) {
				squares := make([]float64, (n+norm.Block-1)/norm.Block+1)
				b.keep(math.Float32frombits(measure(squares[:len(squares)-1], b.operand(n))))
				b.keepSums(squares)
			})
		}
	}
}

func TestDepositIsCopyAndMeasure(t *testing.T) {
	plain := func(dst []float32, squares []float64, values []float32) float32 {
		copy(dst, values)
		return Measure(squares, values)
	}
	for _, blocks := range []int{0, 1, 3} {
		for n := blocks * norm.Block; n < blocks*norm.Block+35; n++ {
			compareTwins(t, Deposit, plain, anyValues, func(deposit func([]float32, []float64, []float32) float32, b *bench) {
				squares := make([]float64, (n+norm.Block-1)/norm.Block)
				b.keep(deposit(b.operand(n), squares, b.operand(n)))
				b.keepSums(squares)
			})
		}
	}
}

// keepSums cuts each into pieces that a float32 holds exactly.
func (b *bench) keepSums(sums []float64) {
	for _, sum := range sums {
		if math.IsNaN(sum) {
			sum = -1
		}
		bits := math.Float64bits(sum)
		b.keep(float32(bits>>44), float32(bits>>22%(1<<22)), float32(bits%(1<<22)))
	}
}

func TestMeasureNeitherOverflowsNorUnderflows(t *testing.T) {
	values, squares := make([]float32, norm.Block+2), make([]float64, 2)
	values[7], values[norm.Block], values[norm.Block+1] = -0x1p127, 0x3p-149, 0x4p-149
	require.Equal(t, []float32{0x1p127}, []float32{Measure(squares, values)})
	require.Equal(t, []float64{0x1p254, 25 * 0x1p-298}, squares)
}
