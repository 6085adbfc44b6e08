package kernels

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

// pieceBytes is the scratch memory for a piece of a product, less room to align its parts.
// Tests make it smaller.
var pieceBytes = gpu.ScratchBytes - 4096

func matMul(w *gpu.Work, k compute.MatMul) {
	multiply(w, rowMajor(k.C, k.M, k.N, false), rowMajor(k.A, k.M, k.K, k.TransA), rowMajor(k.B, k.K, k.N, k.TransB), k.Bias)
}

// rowMajor views a buffer that holds a matrix, or its transpose.
func rowMajor(b device.Buffer, rows, cols int, transposed bool) matrix {
	if transposed {
		return rowMajor(b, cols, rows, false).t()
	}
	m := newMatrix(b, flatSide(rows, cols), flatSide(cols, 1))
	m.Origin.At = b.Offset()
	return m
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

// A matrix is a view of a buffer: a plain matrix, or the patches of images. cuBLAS sees only
// dense copies of its pieces, which go row by row, or a piece itself if that is just what its copy would be.
type matrix struct {
	Data          device.Buffer
	Origin        shift
	Height, Width int // of an image. Outside it, elements are zero.
	Rows, Cols    side
	Transposed    bool // whether it stands for its transpose
}

// A shift is a distance in memory, and across an image.
type shift struct{ At, Y, X int }

func (s shift) plus(n int, step shift) shift {
	return shift{s.At + n*step.At, s.Y + n*step.Y, s.X + n*step.X}
}

type matrixAxis struct {
	Len  int
	Step shift
}

// evenly returns an axis that stays at one place of an image.
func evenly(n, step int) matrixAxis { return matrixAxis{n, shift{At: step}} }

// A side numbers rows or columns by three axes, and has Len of them from First on.
type side struct {
	Outer, Middle, Inner matrixAxis
	First, Len           int
}

func newSide(outer, middle, inner matrixAxis) side {
	return side{outer, middle, inner, 0, outer.Len * middle.Len * inner.Len}
}

func flatSide(n, step int) side { return newSide(evenly(1, 0), evenly(1, 0), evenly(n, step)) }

func (s side) part(first, most int) side {
	s.First, s.Len = s.First+first, min(most, s.Len-first)
	return s
}

// spaced reports whether each row or column is step elements after the one before.
func (s side) spaced(step int) bool {
	for _, a := range []matrixAxis{s.Inner, s.Middle, s.Outer} {
		if a.Len > 1 && a.Step.At != step {
			return false
		}
		step *= a.Len
	}
	return true
}

func newMatrix(data device.Buffer, rows, cols side) matrix {
	return matrix{Data: data, Height: 1, Width: 1, Rows: rows, Cols: cols}
}

func (m matrix) t() matrix {
	m.Transposed = !m.Transposed
	return m
}

// byColumns returns the same matrix, to be copied column by column.
func (m matrix) byColumns() matrix {
	m.Rows, m.Cols = m.Cols, m.Rows
	return m.t()
}

func (m matrix) shape() (rows, cols int) {
	if m.Transposed {
		return m.Cols.Len, m.Rows.Len
	}
	return m.Rows.Len, m.Cols.Len
}

// piece returns at most so many rows and columns, from some on.
func (m matrix) piece(row, rows, col, cols int) matrix {
	if m.Transposed {
		row, rows, col, cols = col, cols, row, rows
	}
	m.Rows, m.Cols = m.Rows.part(row, rows), m.Cols.part(col, cols)
	return m
}

// padded reports whether m, or the whole that it is a piece of, reaches outside an image.
func (m matrix) padded() bool {
	least, most := m.Origin, m.Origin
	for _, a := range []matrixAxis{m.Rows.Outer, m.Rows.Middle, m.Rows.Inner, m.Cols.Outer, m.Cols.Middle, m.Cols.Inner} {
		least = least.plus(a.Len-1, shift{Y: min(a.Step.Y, 0), X: min(a.Step.X, 0)})
		most = most.plus(a.Len-1, shift{Y: max(a.Step.Y, 0), X: max(a.Step.X, 0)})
	}
	return least.Y < 0 || least.X < 0 || most.Y >= m.Height || most.X >= m.Width
}

// dense returns m's own memory if that can serve as its copy, and otherwise room for one.
func (m matrix) dense(w *gpu.Work, t device.DType) (d gpu.Dense, own bool) {
	d = gpu.Dense{Rows: m.Rows.Len, Cols: m.Cols.Len, Transposed: m.Transposed}
	if m.Data.DType() == t && m.Cols.spaced(1) && m.Rows.spaced(d.Cols) && !m.padded() {
		first := m.Origin.At + m.Rows.First*d.Cols + m.Cols.First
		if d.Data = m.Data.Slice(first, first+d.Rows*d.Cols); w.Aligned(d.Data) {
			return d, true
		}
	}
	d.Data = w.Scratch(t, d.Rows*d.Cols)
	return d, false
}

// load returns m's values in some type, for reading.
func (m matrix) load(w *gpu.Work, t device.DType) gpu.Dense {
	d, own := m.dense(w, t)
	if !own {
		m.move(w, loadMatrixKernel, d.Data, device.Buffer{})
	}
	return d
}

// store sets m to a copy's values plus a bias for each column, if that is present. No two elements may share memory.
func (m matrix) store(w *gpu.Work, from, bias device.Buffer) {
	m.move(w, storeMatrixKernel, from, bias)
}

type matrixMove struct {
	View       matrix
	Copy, Bias device.Buffer
	Run        int // how many elements of a column one thread moves
}

var (
	loadMatrixKernel  = gpu.Define[matrixMove](matrixSource, "loadMatrix")
	storeMatrixKernel = gpu.Define[matrixMove](matrixSource, "storeMatrix")
)

func (m matrix) move(w *gpu.Work, kernel gpu.Kernel[matrixMove], dense, bias device.Buffer) {
	const run = 16 // to spread the cost of the divisions that find its start
	kernel.Each(w, ceilDiv(m.Rows.Len, run)*m.Cols.Len, matrixMove{m, dense, bias, run})
}
