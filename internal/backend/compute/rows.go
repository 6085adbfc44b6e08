package compute

import "github.com/zeroshard/zeroshard/device"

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
