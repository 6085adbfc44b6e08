package cpu

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// spaced returns n offsets, stride apart, with a gap after every run of them.
func spaced(n, stride, run int) []int {
	offsets := make([]int, n)
	for i := range offsets {
		offsets[i] = (i + i/run) * stride
	}
	return offsets
}

// matrix returns a row-major matrix with gaps after every run of its rows and of its columns.
func (b *bench) matrix(rows, cols, run int) Matrix {
	pitch := cols + cols/run + 1
	return Matrix{b.operand((rows + rows/run) * pitch), spaced(rows, pitch, run), spaced(cols, 1, run)}
}

func TestFarthestFindsAnOffsetAnywhere(t *testing.T) {
	for n := range 20 {
		for i := range n {
			for _, far := range []int{1000, -1} {
				offsets := append(spaced(n, 1, 3), -1)[:n]
				offsets[i] = far
				require.Equal(t, uint(far), farthest(offsets))
			}
		}
	}
}

func TestExtendTwins(t *testing.T) {
	for size := range 50 {
		for n := 1; n <= size; n++ {
			got, want := spaced(size+guardLength, 7, 2), spaced(size+guardLength, 7, 2)
			Extend(got[:size], n, -3)
			extendGo(want[:size], n, -3)
			require.Equal(t, want, got)
		}
	}
}

func TestCopyMatchesItsDefinition(t *testing.T) {
	definition := func(dst, src Matrix) {
		for i := range dst.Rows {
			for j := range dst.Cols {
				dst.Data[dst.Rows[i]+dst.Cols[j]] = src.Data[src.Rows[i]+src.Cols[j]]
			}
		}
	}
	for _, rows := range []int{0, 1, 8, 21} {
		for _, cols := range []int{1, 3, 4, 7, 8, 9, 16, 17, 27} {
			for _, runs := range [][2]int{{99, 99}, {16, 9}, {5, 99}, {1, 99}} {
				compareTwins(t, Copy, definition, []draw{awkward}, func(copyMatrix func(dst, src Matrix), b *bench) {
					copyMatrix(b.matrix(rows, cols, runs[0]), b.matrix(rows, cols, runs[1]))
					copyMatrix(b.matrix(rows, cols, runs[0]), b.matrix(cols, rows, runs[1]).T())
					copyMatrix(b.matrix(cols, rows, runs[0]).T(), b.matrix(rows, cols, runs[1]))
				})
			}
		}
	}
}

func TestMultiplyTwins(t *testing.T) { compareMultiply(t, multiply, multiplyGo, exactValues) }

func TestMultiplyPairsTwins(t *testing.T) {
	compareMultiply(t, multiplyPairs, multiplyPairsGo, []draw{wholePairs})
}

func TestPairTwins(t *testing.T) {
	first, second := make([]uint16, 40), make([]uint16, 40)
	for i := range first {
		first[i], second[i] = uint16(0xff00+i), uint16(1000*i)
	}
	for n := range first {
		compareTwins(t, Pair, pairGo, anyValues, func(pair func([]float32, []uint16, []uint16), b *bench) { pair(b.operand(n), first[:n], second[:n]) })
	}
}

func compareMultiply(t *testing.T, chosen, twin func(Product, int, int), draws []draw) {
	for depth := 1; depth < 19; depth++ {
		rows, width := (1+depth%3)*TileRows, (1+depth%9)*TileCols
		compareTwins(t, chosen, twin, draws, func(multiply func(Product, int, int), b *bench) {
			// What the loops leave in their scratch may differ, but not what they leave around it.
			scratch := b.operand(depth * ScratchRows)
			defer clear(scratch)

			sums, a := Rows{b.operand(rows * width), width}, b.matrix(rows, depth, 5)
			slices.Reverse(a.Cols)
			multiply(Product{sums, sums, a, b.operand(depth * width), scratch, nil}, width, 0)

			spaced, bias, nowhere := Rows{b.operand((rows-1)*(width+3) + width), width + 3}, Rows{Data: b.operand(width)}, []int{0, -1, 64, 1 << 30, 7}
			multiply(Product{spaced, bias, b.matrix(depth, rows, 4).T(), b.operand(depth * width), scratch, nowhere}, width, 2)
		})
	}
}
