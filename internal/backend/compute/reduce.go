package compute

import "github.com/zeroshard/zeroshard/device"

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
			share, row := v/float32(k.Divisor), dst[r*width:][:width]
			for i := range row {
				row[i] = share
			}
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

// beats reports whether v is greater than best. NaN is the greatest value, so that no maximum hides one.
func beats(v, best float32) bool { return v > best || v != v && best == best }
