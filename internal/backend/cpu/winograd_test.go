package cpu

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTransformTwins(t *testing.T) {
	// The twins may differ in the sign of a zero.
	for kind, basis := range bases {
		compareTwinsBy(t, within(0, 0), transform, transformGo, exactValues, func(transform func(int, Matrix, Matrix), b *bench) {
			squares := func(side int) Matrix {
				const rows, gap = 3, TileCols + 1
				return Matrix{b.operand(rows * side * side * gap), spaced(rows, gap, rows), spaced(side*side, rows*gap, side*side)}
			}
			transform(kind, squares(len(basis)), squares(len(basis[0])))
		})
	}
}

func TestTransformChecksTheEndOfARun(t *testing.T) {
	square := func(size, side int) Matrix { return Matrix{make([]float32, size), []int{0}, make([]int, side*side)} }
	require.NotPanics(t, func() { ToTaps.Apply(square(TileCols, 3), square(TileCols, 4)) })
	require.Panics(t, func() { ToTaps.Apply(square(TileCols-1, 3), square(TileCols, 4)) })
	require.Panics(t, func() { ToTaps.Apply(square(TileCols, 4), square(TileCols, 4)) })
}
