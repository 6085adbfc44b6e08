package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// shortestRow is the length below which a row counts as having no direction. PyTorch's normalize divides such a row
// by this number, which multiplies its gradient by 10^12.
const shortestRow = 1e-12

// UnitRows sets each row of Dst to that of Src over its length, and the float32 Factors to what each was multiplied
// by. A row with no direction is copied.
type UnitRows struct{ Dst, Factors, Src device.Buffer }

// Run implements driver.Kernel.
func (k UnitRows) Run() {
	factors := floats(k.Factors)
	checkLen(k.Src.Len(), k.Dst)
	rowOperands{dst: k.Dst, a: k.Src}.each(len(factors), func(_ *workspace, first int, dst, src, _, _ []float32) {
		width := k.Src.Len() / len(factors)
		blocks := make([]float64, ceilDiv(width, norm.Block))
		for i := range len(src) / width {
			row, squares := span{i * width, (i + 1) * width}, 0.0
			cpu.Measure(blocks, row.of(src))
			for _, block := range blocks {
				squares += block
			}
			length := math.Sqrt(squares)
			factors[first+i] = cpu.Choose(length < shortestRow, 1, float32(1/length))
			cpu.Scale(row.of(dst), row.of(src), factors[first+i])
		}
	})
}

// UnitRowsGrad sets DSrc to the gradient of a UnitRows: the part of DDst that is across Dst, times the row's factor.
type UnitRowsGrad struct{ DSrc, DDst, Dst, Factors device.Buffer }

// Run implements driver.Kernel.
func (k UnitRowsGrad) Run() {
	checkLen(k.Dst.Len(), k.DSrc, k.DDst)
	rowOperands{k.DSrc, k.DDst, k.Dst, k.Factors}.each(k.Factors.Len(), func(_ *workspace, _ int, dsrc, ddst, dst, factors []float32) {
		width := len(dst) / len(factors)
		for i, factor := range factors {
			row := span{i * width, (i + 1) * width}
			grad := row.of(dsrc)
			cpu.Scale(grad, row.of(dst), -cpu.Dot(row.of(ddst), row.of(dst)))
			cpu.Add(grad, grad, row.of(ddst))
			cpu.Scale(grad, grad, factor)
		}
	})
}
