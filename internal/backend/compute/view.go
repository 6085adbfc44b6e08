package compute

import "github.com/zeroshard/zeroshard/internal/backend/cpu"

// A view is a box's values in float32, with the distances between its samples, planes, rows and pixels.
type view struct {
	box
	data                      []float32
	sample, plane, row, pixel int
}

// planar lays a box out as NCHW, and interleaved as NHWC.
func planar(b box, data []float32) view {
	plane := b.y.len() * b.x.len()
	return view{b, data, b.c.len() * plane, plane, b.x.len(), 1}
}

func interleaved(b box, data []float32) view {
	row := b.x.len() * b.c.len()
	return view{b, data, b.y.len() * row, 1, row, b.c.len()}
}

// at returns the offset of an element, given by its place in the grid.
func (v *view) at(n, c, y, x int) int {
	return (n-v.n.lo)*v.sample + (c-v.c.lo)*v.plane + (y-v.y.lo)*v.row + (x-v.x.lo)*v.pixel
}

// channels returns a pixel of an interleaved view.
func (v *view) channels(n, y, x int) []float32 { return v.data[v.at(n, v.c.lo, y, x):][:v.c.len()] }

// part returns the view of a box within v's.
func (v view) part(b box) view {
	v.box, v.data = b, v.data[min(v.at(b.n.lo, b.c.lo, b.y.lo, b.x.lo), len(v.data)):]
	return v
}

// planes returns v as a matrix with a row for each plane.
func (w *workspace) planes(v view) cpu.Matrix {
	return cpu.Matrix{
		Data: v.data,
		Rows: w.offsets(0, axis{v.n.len(), v.sample}, axis{v.c.len(), v.plane}),
		Cols: w.offsets(0, axis{v.y.len(), v.row}, axis{v.x.len(), v.pixel}),
	}
}

// lines returns v as a matrix with a row for each row of each plane.
func (w *workspace) lines(v view) cpu.Matrix {
	return cpu.Matrix{
		Data: v.data,
		Rows: w.offsets(0, axis{v.n.len(), v.sample}, axis{v.c.len(), v.plane}, axis{v.y.len(), v.row}),
		Cols: w.offsets(0, axis{v.x.len(), v.pixel}),
	}
}

// pixels returns v as a matrix with a row for each pixel of each sample, and a column for each channel.
func (w *workspace) pixels(v view) cpu.Matrix {
	return cpu.Matrix{
		Data: v.data,
		Rows: w.offsets(0, axis{v.n.len(), v.sample}, axis{v.y.len(), v.row}, axis{v.x.len(), v.pixel}),
		Cols: w.offsets(0, axis{v.c.len(), v.plane}),
	}
}

// copy copies between views of one box, as whichever kind of matrix has long runs and short tables.
func (w *workspace) copy(dst, src view) {
	defer w.rewind(w.checkpoint())
	switch {
	case dst.pixel > 1 || src.pixel > 1:
		cpu.Copy(w.pixels(dst), w.pixels(src))
	case dst.n.len()*dst.c.len() < dst.x.len():
		cpu.Copy(w.lines(dst), w.lines(src))
	default:
		cpu.Copy(w.planes(dst), w.planes(src))
	}
}
