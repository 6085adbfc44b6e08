package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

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

func (o operand) matrix(w *workspace, v view) cpu.Matrix {
	if o.transposed {
		return w.planes(v).T()
	}
	return w.planes(v)
}

// read returns a block of o, to be read only.
func (o operand) read(w *workspace, rows, cols span) cpu.Matrix {
	return o.matrix(w, w.read(o.grid, o.box(rows, cols)))
}

// store sets a block of o to a product.
func (o operand) store(w *workspace, rows, cols span, p product) {
	out := w.open(o.grid, o.box(rows, cols))
	cpu.Copy(o.matrix(w, out), w.result(p))
	o.flush(out)
}

// addresses lists an address in each cache line of a block of o.
func (o operand) addresses(w *workspace, rows, cols span) []int {
	return w.addresses(o.grid, o.box(rows, cols))
}
