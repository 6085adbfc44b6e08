package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// MatMul sets C[M,N] = op(A)[M,K] op(B)[K,N] + Bias[N], all row-major. Bias may be absent.
// A row of C does not depend on the other rows of op(A).
type MatMul struct {
	C, A, B, Bias  device.Buffer
	M, N, K        int
	TransA, TransB bool
}

// Run implements driver.Kernel.
func (k MatMul) Run() {
	a, b, c := newOperand(k.A, k.M, k.K, k.TransA), newOperand(k.B, k.K, k.N, k.TransB), newOperand(k.C, k.M, k.N, false)
	bias, depth := k.Bias, evenCut(k.K, blockDepth, 1)
	checkOptionalLen(k.N, bias)
	eachBlock(uncut(1), evenCut(k.M, blockRows, kernel.TileRows), cutCols(k.N, blockCols), func(w *workspace, _, rows, cols span) {
		p := w.newProduct(rows.len(), cols.len(), w.input(section(bias, cols.lo, cols.hi)))
		for inner := range w.pieces(depth) {
			w.multiply(p, a.matrix(w, w.stage(a.grid, a.box(rows, inner))), b.matrix(w, w.read(b.grid, b.box(inner, cols))))
		}
		out := w.open(c.grid, c.box(rows, cols))
		kernel.Copy(c.matrix(w, out), w.result(p))
		c.flush(out)
	})
}

// An operand is a matrix that is perhaps stored transposed, as a grid with a plane for each stored row.
type operand struct {
	grid
	transposed bool
}

func newOperand(b device.Buffer, rows, cols int, transposed bool) operand {
	if transposed {
		rows, cols = cols, rows
	}
	return operand{newGrid(b, 1, rows, 1, cols), transposed}
}

func (o operand) box(rows, cols span) box {
	if o.transposed {
		rows, cols = cols, rows
	}
	return box{span{0, 1}, rows, span{0, 1}, cols}
}

func (o operand) matrix(w *workspace, v view) kernel.Matrix {
	if o.transposed {
		return w.planes(v).T()
	}
	return w.planes(v)
}
