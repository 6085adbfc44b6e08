package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// SumRows sets Dst[Cols] to the sum of the rows of Src[Rows,Cols].
type SumRows struct {
	Dst, Src   device.Buffer
	Rows, Cols int
}

// Run implements driver.Kernel.
func (k SumRows) Run() {
	checkLen(k.Cols, k.Dst)
	checkLen(k.Rows*k.Cols, k.Src)
	inParallel(k.Cols, shortRun, func(w *workspace, lo, hi int) {
		total := w.zeros(hi - lo)
		// Rounding errors grow more slowly in a sum of partial sums.
		for rows := range w.pieces(cut{k.Rows, blockDepth}) {
			partial := w.zeros(hi - lo)
			start := w.checkpoint()
			for row := rows.lo; row < rows.hi; row++ {
				cpu.Add(partial, partial, w.input(k.Src.Slice(row*k.Cols+lo, row*k.Cols+hi)))
				w.rewind(start)
			}
			cpu.Add(total, total, partial)
		}
		narrow(k.Dst.Slice(lo, hi), total)
	})
}
