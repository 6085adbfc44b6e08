package compute

import (
	"slices"
	"sync"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/parallel"
)

// rowOperands are the buffers of a kernel whose rows are independent. All have the same number of rows, each
// of its own width. Any may be absent.
type rowOperands struct{ dst, a, b, c device.Buffer }

// each calls body, from several threads, on float32 views of runs of rows that start at row first.
// Body overwrites dst.
func (o rowOperands) each(rows int, body func(first int, dst, a, b, c []float32)) {
	const runElements = 32 << 10 // enough work to be worth a thread, and little enough to stay in its cache
	if rows == 0 {
		return
	}
	buffers := [...]device.Buffer{o.dst, o.a, o.b, o.c}
	widest := max(o.dst.Len(), o.a.Len(), o.b.Len(), o.c.Len(), rows) / rows
	parallel.For(rows, max(1, runElements/widest), func(lo, hi int) {
		scratch := rowScratch.Get().(*[len(buffers)][]float32)
		defer rowScratch.Put(scratch)
		var runs [len(buffers)]device.Buffer
		var views [len(buffers)][]float32
		for i, b := range buffers {
			width := b.Len() / rows
			runs[i] = b.Slice(lo*width, hi*width)
			if b.DType() == device.Float32 {
				views[i] = elements[float32](runs[i])
				continue
			}
			scratch[i] = slices.Grow(scratch[i][:0], runs[i].Len())
			views[i] = scratch[i][:runs[i].Len()]
			if i > 0 {
				widen(views[i], runs[i])
			}
		}
		body(lo, views[0], views[1], views[2], views[3])
		if o.dst.DType() != device.Float32 {
			narrow(runs[0], views[0])
		}
	})
}

var rowScratch = sync.Pool{New: func() any { return new([4][]float32) }}
