package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// rowOperands are the buffers of a kernel whose rows are independent. All have the same number of rows, each
// of its own width. Any may be absent.
type rowOperands struct{ dst, a, b, c device.Buffer }

// each calls body, from several threads, on float32 views of runs of rows that start at row first.
// Body overwrites dst.
func (o rowOperands) each(rows int, body func(w *workspace, first int, dst, a, b, c []float32)) {
	const runElements = 32 << 10 // enough work to be worth a thread, and little enough to stay in its cache
	if rows == 0 {
		return
	}
	widest := max(o.dst.Len(), o.a.Len(), o.b.Len(), o.c.Len(), rows) / rows
	inParallel(rows, max(1, runElements/widest), func(w *workspace, lo, hi int) {
		run := func(b device.Buffer) device.Buffer { return section(b, b.Len()/rows*lo, b.Len()/rows*hi) }
		dst := w.output(run(o.dst))
		body(w, lo, dst, w.input(run(o.a)), w.input(run(o.b)), w.input(run(o.c)))
		commit(run(o.dst), dst)
	})
}

// SumEachRow sets each element of Dst to the sum of one row of Src, over Divisor.
type SumEachRow struct {
	Dst, Src device.Buffer
	Divisor  int
}

// Run implements driver.Kernel.
func (k SumEachRow) Run() {
	rowOperands{dst: k.Dst, a: k.Src}.each(k.Dst.Len(), func(_ *workspace, _ int, dst, src, _, _ []float32) {
		width := len(src) / len(dst)
		for r := range dst {
			var sum float64
			for _, v := range src[r*width:][:width] {
				sum += float64(v)
			}
			dst[r] = float32(sum / float64(k.Divisor))
		}
	})
}

// FillEachRow fills each row of Dst with one element of Src, over Divisor. It is SumEachRow's gradient.
type FillEachRow struct {
	Dst, Src device.Buffer
	Divisor  int
}

// Run implements driver.Kernel.
func (k FillEachRow) Run() {
	rowOperands{dst: k.Dst, a: k.Src}.each(k.Src.Len(), func(_ *workspace, _ int, dst, src, _, _ []float32) {
		width := len(dst) / len(src)
		for r, v := range src {
			setAll(dst[r*width:][:width], v/float32(k.Divisor))
		}
	})
}

// ArgMax sets each element of the int32 Dst to the place of the first greatest value in one row of Src.
type ArgMax struct{ Dst, Src device.Buffer }

// Run implements driver.Kernel.
func (k ArgMax) Run() {
	places := elements[int32](k.Dst)
	rowOperands{a: k.Src}.each(len(places), func(_ *workspace, first int, _, src, _, _ []float32) {
		width := k.Src.Len() / len(places)
		for r := range len(src) / width {
			row, best := src[r*width:][:width], 0
			for i, v := range row {
				if beats(v, row[best]) {
					best = i
				}
			}
			places[first+r] = int32(best)
		}
	})
}

// Pick sets each element of Dst to the value in one row of Src that the int32 Places names.
type Pick struct{ Dst, Src, Places device.Buffer }

// Run implements driver.Kernel.
func (k Pick) Run() {
	places := elements[int32](k.Places)
	rowOperands{dst: k.Dst, a: k.Src}.each(len(places), func(_ *workspace, first int, dst, src, _, _ []float32) {
		for r := range dst {
			dst[r] = src[r*(len(src)/len(dst))+int(places[first+r])]
		}
	})
}

// PickGrad is Pick's gradient: each row of Dst is zero, but for one element of Src at its place.
type PickGrad struct{ Dst, Src, Places device.Buffer }

// Run implements driver.Kernel.
func (k PickGrad) Run() {
	places := elements[int32](k.Places)
	rowOperands{dst: k.Dst, a: k.Src}.each(len(places), func(_ *workspace, first int, dst, src, _, _ []float32) {
		clear(dst)
		for r, v := range src {
			dst[r*(len(dst)/len(src))+int(places[first+r])] = v
		}
	})
}

// beats reports whether v is greater than best. NaN is the greatest value, so that no maximum hides one.
func beats(v, best float32) bool { return v > best || v != v && best == best }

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
			for row := range w.indices(rows.lo, rows.hi) {
				cpu.Add(partial, partial, w.input(k.Src.Slice(row*k.Cols+lo, row*k.Cols+hi)))
			}
			cpu.Add(total, total, partial)
		}
		narrow(k.Dst.Slice(lo, hi), total)
	})
}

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
