package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// A grid is a buffer of any floating type, laid out as NCHW. Kernels work on a box of it at a time, in float32.
type grid struct {
	buffer                           device.Buffer
	samples, channels, height, width int
}

func newGrid(b device.Buffer, samples, channels, height, width int) grid {
	checkLen(samples*channels*height*width, b)
	return grid{b, samples, channels, height, width}
}

// A box is a range of samples, channels, rows and columns. It may overhang the edges of a grid's planes.
type box struct{ n, c, y, x span }

func (g grid) clip(b box) box { return box{b.n, b.c, b.y.within(g.height), b.x.within(g.width)} }

// A view is a box's values in float32, with the distances between its samples, its planes and its rows.
type view struct {
	box
	data               []float32
	sample, plane, row int
}

func denseView(b box, data []float32) view {
	plane := b.y.len() * b.x.len()
	return view{b, data, b.c.len() * plane, plane, b.x.len()}
}

// at returns the offset of an element, given by its place in the grid.
func (v *view) at(n, c, y, x int) int {
	return (n-v.n.lo)*v.sample + (c-v.c.lo)*v.plane + (y-v.y.lo)*v.row + x - v.x.lo
}

// part returns the view of a box within v's.
func (v view) part(b box) view {
	v.box, v.data = b, v.data[min(v.at(b.n.lo, b.c.lo, b.y.lo, b.x.lo), len(v.data)):]
	return v
}

// planes returns v as a matrix with a row for each plane.
func (w *workspace) planes(v view) kernel.Matrix {
	return kernel.Matrix{
		Data: v.data,
		Rows: w.offsets(0, axis{v.n.len(), v.sample}, axis{v.c.len(), v.plane}),
		Cols: w.offsets(0, axis{v.y.len(), v.row}, axis{v.x.len(), 1}),
	}
}

// lines returns v as a matrix with a row for each row of each plane.
func (w *workspace) lines(v view) kernel.Matrix {
	return kernel.Matrix{
		Data: v.data,
		Rows: w.offsets(0, axis{v.n.len(), v.sample}, axis{v.c.len(), v.plane}, axis{v.y.len(), v.row}),
		Cols: w.offsets(0, axis{v.x.len(), 1}),
	}
}

// copy copies between views of one box, as whichever kind of matrix has the shorter tables.
func (w *workspace) copy(dst, src view) {
	if dst.n.len()*dst.c.len() < dst.x.len() {
		kernel.Copy(w.lines(dst), w.lines(src))
	} else {
		kernel.Copy(w.planes(dst), w.planes(src))
	}
}

// pixels returns v as a matrix with a row for each pixel of each sample, and a column for each channel.
func (w *workspace) pixels(v view) kernel.Matrix {
	return kernel.Matrix{
		Data: v.data,
		Rows: w.offsets(0, axis{v.n.len(), v.sample}, axis{v.y.len(), v.row}, axis{v.x.len(), 1}),
		Cols: w.offsets(0, axis{v.c.len(), v.plane}),
	}
}

// open returns where to compute a box that lies within g: g's own memory if that is float32.
// Flush then makes the values g's.
func (w *workspace) open(g grid, b box) view {
	if g.buffer.DType() != device.Float32 {
		return denseView(b, w.floats.take(b.n.len()*b.c.len()*b.y.len()*b.x.len()))
	}
	return g.whole(floats(g.buffer)).part(b)
}

func (g grid) whole(data []float32) view {
	return denseView(box{span{0, g.samples}, span{0, g.channels}, span{0, g.height}, span{0, g.width}}, data)
}

func (g grid) flush(v view) { g.cast(v, narrow) }

// cast pairs each run of a view that open made with the same run of a 16-bit grid.
func (g grid) cast(v view, convert func(device.Buffer, []float32)) {
	if g.buffer.DType() == device.Float32 {
		return
	}
	run := v.row
	if run == g.width {
		if run = v.plane; v.y.len() == g.height {
			run = v.sample
		}
	}
	whole := g.whole(nil)
	for i := 0; i < len(v.data); i += run {
		from := whole.at(v.n.lo+i/v.sample, v.c.lo+i%v.sample/v.plane, v.y.lo+i%v.plane/v.row, v.x.lo)
		convert(g.buffer.Slice(from, from+run), v.data[i:i+run])
	}
}

// read returns a box of g, to be read only. What overhangs is zero.
func (w *workspace) read(g grid, b box) view {
	if g.clip(b) != b {
		return w.stage(g, b)
	}
	v := w.open(g, b)
	g.cast(v, func(src device.Buffer, dst []float32) { widen(dst, src) })
	return v
}

// stage is read for a box that will be read many times. It always copies, so that the box is compact.
func (w *workspace) stage(g grid, b box) view {
	v, inside := w.blank(b), g.clip(b)
	if inside != b {
		clear(v.data)
	}
	if inside.y.len() > 0 && inside.x.len() > 0 {
		start := w.checkpoint()
		w.copy(v.part(inside), w.read(g, inside))
		w.rewind(start)
	}
	return v
}

// blank lends room for a box. Its planes are never an even number of cache lines apart, or one pixel's
// channels would compete for a few sets of the cache.
func (w *workspace) blank(b box) view {
	plane := b.y.len() * b.x.len()
	if plane%(2*lineFloats) == 0 {
		plane += lineFloats
	}
	return view{b, w.floats.take(b.n.len() * b.c.len() * plane), b.c.len() * plane, plane, b.x.len()}
}
