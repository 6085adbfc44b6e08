package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// byPatches convolves by a product whose left operand is a matrix of patches, with a row for each pixel and a
// column for each tap of the filter. That matrix is never built: it is a view of the padded images.
func (s ConvShape) byPatches(y, x, filters grid, bias device.Buffer) {
	depth := evenCut(s.InChannels, blockDepth/(s.KernelH*s.KernelW), 1)
	y.bounds().cutPixels(s.patchRows()).each(blockCols, func(w *workspace, b box) {
		p := w.newProduct(b.pixels(), b.c.len(), w.input(section(bias, b.c.lo, b.c.hi)))
		for ins := range w.pieces(depth) {
			next := ins.next(s.InChannels)
			w.run(cpu.Product{
				Dst: p.all(), Src: p.all(), A: s.patches(w, x, b, ins), B: w.pack(w.taps(w.read(filters, filters.taps(b.c, ins)))),
				Ahead: w.upcoming(w.addresses(filters, filters.taps(b.c, next)), s.patchAddresses(w, x, b, next), y, b),
			})
		}
		out := w.open(y, b)
		cpu.Copy(w.pixels(out), w.result(p))
		y.flush(out)
	})
}

// patchRows is blockRows, or less where a stride skips so much that the images under a block would be too large.
func (s ConvShape) patchRows() int {
	return min(blockRows, 2*blockRows*s.KernelH*s.KernelW/(s.Stride*s.Stride))
}

// under returns some channels of the inputs that lie under a box of outputs, padding among them.
func (s ConvShape) under(out box, channels span) box {
	along := func(out span, taps int) span {
		return span{out.lo*s.Stride - s.Padding, (out.hi-1)*s.Stride - s.Padding + taps}
	}
	return box{out.n, channels, along(out.y, s.KernelH), along(out.x, s.KernelW)}
}

// patches returns the patches of some channels of x that lie under a box of outputs.
func (s ConvShape) patches(w *workspace, x grid, out box, channels span) cpu.Matrix {
	v := w.compact(x, s.under(out, channels))
	return cpu.Matrix{
		Data: v.data,
		Rows: w.offsets(0, axis{out.n.len(), v.sample}, axis{out.y.len(), s.Stride * v.row}, axis{out.x.len(), s.Stride * v.pixel}),
		Cols: w.offsets(0, axis{channels.len(), v.plane}, axis{s.KernelH, v.row}, axis{s.KernelW, v.pixel}),
	}
}

// patchAddresses lists the addresses that patches reads.
func (s ConvShape) patchAddresses(w *workspace, x grid, out box, channels span) []int {
	step := 1
	if s.ChannelsLast && s.KernelH == 1 && s.KernelW == 1 {
		step = s.Stride
	}
	return w.spacedAddresses(x, s.under(out, channels), step)
}

// taps returns some filters as a matrix with a row for each tap, and a column for each filter.
func (w *workspace) taps(filters view) cpu.Matrix {
	return cpu.Matrix{
		Data: filters.data,
		Rows: w.offsets(0, axis{filters.c.len(), filters.plane}, axis{filters.y.len(), filters.row}, axis{filters.x.len(), 1}),
		Cols: w.offsets(0, axis{filters.n.len(), filters.sample}),
	}
}

// taps returns the box of some channels of some filters.
func (g grid) taps(filters, channels span) box {
	return box{filters, channels, span{0, g.height}, span{0, g.width}}
}

// writeTaps sets a box of filters to a product with a row for each tap. It takes a few filters at a time, so that
// each is written from end to end.
func (w *workspace) writeTaps(filters grid, b box, p product) {
	all := w.result(p)
	for some := range w.blocks(b.n, cpu.TileCols) {
		out := w.open(filters, filters.taps(some, b.c))
		cpu.Copy(w.taps(out), cpu.Matrix{Data: all.Data, Rows: all.Rows, Cols: all.Cols[some.lo-b.n.lo : some.hi-b.n.lo]})
		filters.flush(out)
	}
}
