package kernels

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

// A piecewise sum cuts each row into so many Pieces.
type piecewiseSum struct {
	compute.SumEachRow
	Pieces int
	Sums   device.Buffer // a float64 for each piece, or absent if the rows are whole
}

// slabSums sets each row of Dst to the sum of Depth rows of Src, which lie Stride apart.
type slabSums struct {
	compute.SumRows
	Depth, Stride int
}

var (
	sumPiecesKernel  = gpu.Define[piecewiseSum](rowsSource, "sumPieces")
	joinPiecesKernel = gpu.Define[piecewiseSum](rowsSource, "joinPieces")
	sumSlabsKernel   = gpu.Define[slabSums](rowsSource, "sumSlabs")
)

// blockPerRow queues a kernel with a block for each of the rows that some values make, of a size to suit their width.
func blockPerRow[Args any](w *gpu.Work, kernel gpu.Kernel[Args], rows, values int, args Args) {
	const mostWarps, valuesPerThread = 32, 16
	if rows > 0 {
		kernel.Launch(w, rows, lanesInWarp*min(max(values/rows/valuesPerThread/lanesInWarp, 1), mostWarps), args)
	}
}

func sumEachRow(w *gpu.Work, k compute.SumEachRow) {
	const longestPiece, float64Bytes = 16 << 10, 8
	rows := k.Dst.Len()
	if k.Src.Len() <= rows*longestPiece {
		blockPerRow(w, sumPiecesKernel, rows, k.Src.Len(), piecewiseSum{SumEachRow: k, Pieces: 1})
		return
	}
	pieces := ceilDiv(k.Src.Len()/rows, longestPiece)
	args := piecewiseSum{k, pieces, w.Scratch(device.Byte, rows*pieces*float64Bytes)}
	blockPerRow(w, sumPiecesKernel, rows*pieces, k.Src.Len(), args)
	blockPerRow(w, joinPiecesKernel, rows, rows*pieces, args)
}

// mostSlabSums in a launch are threads enough, and leave most of the scratch memory to a caller.
var mostSlabSums = 1 << 20

// sumRows sums slabs of rows, and then the rows that those make. So the order depends on the number of rows alone.
func sumRows(w *gpu.Work, k compute.SumRows) {
	const depth = 64
	slabs := ceilDiv(k.Rows, depth)
	if slabs <= 1 {
		sumSlabsKernel.Each(w, k.Cols, slabSums{k, depth, k.Cols})
		return
	}
	for lo, step := 0, max(mostSlabSums/slabs, gpu.Threads); lo < k.Cols; lo += step {
		w.Scoped(func() {
			cols := min(step, k.Cols-lo)
			part := compute.SumRows{Dst: w.Scratch(device.Float32, slabs*cols), Src: k.Src.Slice(lo, k.Src.Len()), Rows: k.Rows, Cols: cols}
			sumSlabsKernel.Each(w, slabs*cols, slabSums{part, depth, k.Cols})
			sumRows(w, compute.SumRows{Dst: k.Dst.Slice(lo, lo+cols), Src: part.Dst, Rows: slabs, Cols: cols})
		})
	}
}

type angledLogits struct {
	compute.MarginLogits
	SinAngle, CosAngle float64
}

var marginLogitsKernel = gpu.Define[angledLogits](lossesSource, "marginLogits")

func marginLogits(w *gpu.Work, k compute.MarginLogits) {
	sin, cos := math.Sincos(float64(k.Angle))
	marginLogitsKernel.Each(w, fours(k.Logits), angledLogits{k, sin, cos})
}
