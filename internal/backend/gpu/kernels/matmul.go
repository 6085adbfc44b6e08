package kernels

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

// pieceBytes is the scratch memory for a piece of a product or of attention, less room to align its parts.
// Tests make it smaller.
var pieceBytes = gpu.ScratchBytes - 4096

func init() {
	implement(func(w *gpu.Work, k compute.MatMul) {
		multiply(w, rowMajor(k.C, k.M, k.N, false), rowMajor(k.A, k.M, k.K, k.TransA), rowMajor(k.B, k.K, k.N, k.TransB), k.Bias)
	})
}

// rowMajor views a buffer that holds a matrix, or its transpose.
func rowMajor(b device.Buffer, rows, cols int, transposed bool) matrix {
	if transposed {
		return rowMajor(b, cols, rows, false).t()
	}
	return newMatrix(b, flatSide(rows, cols), flatSide(cols, 1))
}

// multiply sets c to a b, plus a bias for each column if that is present.
func multiply(w *gpu.Work, c, a, b matrix, bias device.Buffer) {
	rows, cols := c.shape()
	_, depth := a.shape()
	factors := a.Data.DType()
	if factors != b.Data.DType() {
		factors = device.Float32
	}
	m, n, k := cutProduct(rows, cols, depth, factors)
	sums := device.Float32
	if c.Data.DType() == factors && bias.Size() == 0 && k == depth { // Only then is cuBLAS's rounding the last.
		sums = factors
	}
	for row := 0; row < rows; row += m {
		for col := 0; col < cols; col += n {
			w.Scoped(func() {
				piece := c.piece(row, m, col, n)
				result, own := piece.dense(w, sums)
				if depth == 0 {
					w.Clear(result.Data)
				}
				for at := 0; at < depth; at += k {
					w.Scoped(func() {
						w.Multiply(result, a.piece(row, m, at, k).load(w, factors), b.piece(at, k, col, n).load(w, factors), at > 0)
					})
				}
				if !own || bias.Size() > 0 {
					piece.store(w, result.Data, bias)
				}
			})
		}
	}
}

// cutProduct returns the shape of a product's pieces. It leaves room to copy all three operands, needed or not:
// that depends on addresses, and the order of sums must not.
func cutProduct(m, n, k int, factors device.DType) (int, int, int) {
	for (m+n)*k*factors.Size()+m*n*device.Float32.Size() > pieceBytes {
		switch max(m, n, k) {
		case m:
			m = halve(m)
		case n:
			n = halve(n)
		default:
			k = halve(k)
		}
	}
	return m, n, k
}

// halve rounds a long side up, so that the next piece starts aligned.
func halve(n int) int {
	const grain = 128
	if n > 2*grain {
		return ceilDiv(n, 2*grain) * grain
	}
	return ceilDiv(n, 2)
}
