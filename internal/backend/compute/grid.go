package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// A box is a range of samples, channels, rows and columns. It may overhang the edges of a grid's planes.
type box struct{ n, c, y, x span }

func (b box) pixels() int { return b.n.len() * b.y.len() * b.x.len() }
func (b box) len() int    { return b.pixels() * b.c.len() }

// of returns other channels of the same pixels.
func (b box) of(channels span) box { return box{b.n, channels, b.y, b.x} }

// bands is a box whose pixels are cut into pieces.
type bands struct {
	whole   box
	n, y, x cut
}

// cutPixels cuts b into bands of about limit pixels: several samples, or some rows of one.
func (b box) cutPixels(limit int) bands {
	height, width := b.y.len(), b.x.len()
	return bands{b, evenCut(b.n.len(), limit/max(height*width, 1), 1), evenCut(height, limit/max(width, 1), 1), uncut(width)}
}

func (b bands) count() int { return b.n.count() * b.y.count() * b.x.count() }

func (b bands) piece(i int) box {
	n, y, x := b.n.piece(i/b.x.count()/b.y.count()), b.y.piece(i/b.x.count()%b.y.count()), b.x.piece(i%b.x.count())
	return box{n.shift(b.whole.n.lo), b.whole.c, y.shift(b.whole.y.lo), x.shift(b.whole.x.lo)}
}

// each calls body, from several threads, on blocks of every band, of about limit channels at most.
func (b bands) each(limit int, body func(w *workspace, block box)) {
	channels := evenCut(b.whole.c.len(), limit, cpu.TileCols).balanced(b.count(), leastCols, cpu.TileCols)
	eachBlock(uncut(1), cut{b.count(), 1}, channels, func(w *workspace, _, i, channels span) {
		body(w, b.piece(i.lo).of(channels.shift(b.whole.c.lo)))
	})
}

// inOrder calls body on each band in turn, with the one that follows it, which is empty at the end.
func (b bands) inOrder(w *workspace, body func(band, next box)) {
	for i := range w.indices(0, b.count()) {
		var next box
		if i+1 < b.count() {
			next = b.piece(i + 1)
		}
		body(b.piece(i), next)
	}
}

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

// A grid is a buffer of any floating type, laid out as NCHW or NHWC. Kernels work on a box of it at a time, in float32.
type grid struct {
	buffer                           device.Buffer
	samples, channels, height, width int
	channelsLast                     bool
}

// newGrid returns a grid that is laid out as NCHW.
func newGrid(b device.Buffer, samples, channels, height, width int) grid {
	return newImages(b, samples, channels, height, width, false)
}

func newImages(b device.Buffer, samples, channels, height, width int, channelsLast bool) grid {
	checkLen(samples*channels*height*width, b)
	return grid{b, samples, channels, height, width, channelsLast}
}

func (g grid) bounds() box {
	return box{span{0, g.samples}, span{0, g.channels}, span{0, g.height}, span{0, g.width}}
}

func (g grid) clip(b box) box { return box{b.n, b.c, b.y.within(g.height), b.x.within(g.width)} }

// stored returns the same memory as NCHW, by naming the axes of g and of a box in the order that they are stored.
func (g grid) stored(b box) (grid, box) {
	if g.channelsLast {
		return grid{g.buffer, g.samples, g.height, g.width, g.channels, false}, box{b.n, b.y, b.x, b.c}
	}
	return g, b
}

// dense lays a box out as g is.
func (g grid) dense(b box, data []float32) view {
	if g.channelsLast {
		return interleaved(b, data)
	}
	return planar(b, data)
}

// open returns where to compute a box that lies within g: g's own memory if that is float32.
// Flush then makes the values g's.
func (w *workspace) open(g grid, b box) view {
	if g.buffer.DType() != device.Float32 {
		return g.dense(b, w.floats.take(b.len()))
	}
	return g.dense(g.bounds(), floats(g.buffer)).part(b)
}

func (g grid) flush(v view) {
	narrow := cpu.ToBFloat16
	if g.buffer.DType() == device.Float16 {
		narrow = cpu.ToFloat16
	}
	g.eachRun(v, narrow)
}

// eachRun pairs each run of a view that open made with the same run of a 16-bit grid.
func (g grid) eachRun(v view, convert func(stored []uint16, wide []float32)) {
	if g.buffer.DType() == device.Float32 {
		return
	}
	g, b := g.stored(v.box)
	v = planar(b, v.data)
	run, samples, planes, rows := v.row, b.n.len(), b.c.len(), b.y.len()
	if run == g.width {
		if run, rows = v.plane, 1; b.y.len() == g.height {
			run, planes = v.sample, 1
		}
	}
	whole, stored, wide := planar(g.bounds(), nil), elements[uint16](g.buffer), v.data
	for n := 0; n < samples && run > 0; n++ {
		for c := range planes {
			for y := range rows {
				convert(stored[whole.at(b.n.lo+n, b.c.lo+c, b.y.lo+y, b.x.lo):][:run], wide[:run])
				wide = wide[run:]
			}
		}
	}
}

// read returns a box of g, to be read only. What overhangs is zero.
func (w *workspace) read(g grid, b box) view {
	if g.clip(b) != b {
		return w.stage(g, b)
	}
	v := w.open(g, b)
	widen := cpu.FromBFloat16
	if g.buffer.DType() == device.Float16 {
		widen = cpu.FromFloat16
	}
	g.eachRun(v, func(stored []uint16, wide []float32) { widen(wide, stored) })
	return v
}

// write sets a box of g to a view of it, in any layout.
func (w *workspace) write(g grid, v view) {
	defer w.rewind(w.checkpoint())
	out := w.open(g, v.box)
	w.copy(out, v)
	g.flush(out)
}

// stage is read for a box that will be read many times. It always copies, so that the box is compact.
func (w *workspace) stage(g grid, b box) view {
	if g.channelsLast {
		return w.fill(w.blankPixels(b), g)
	}
	return w.fill(w.blankPlanes(b), g)
}

// compact is stage, except that it leaves in place what is interleaved, where a pixel's channels are together already.
func (w *workspace) compact(g grid, b box) view {
	if g.channelsLast {
		return w.read(g, b)
	}
	return w.stage(g, b)
}

// fill sets a blank view to its box of g, and returns it. What overhangs is zero.
func (w *workspace) fill(v view, g grid) view {
	inside := g.clip(v.box)
	if inside != v.box {
		clear(v.data)
	}
	if inside.len() > 0 {
		defer w.rewind(w.checkpoint())
		w.copy(v.part(inside), w.read(g, inside))
	}
	return v
}

// blankPlanes lends planar room for a box. Its planes are never an even number of cache lines apart, or one
// pixel's channels would compete for a few sets of the cache.
func (w *workspace) blankPlanes(b box) view {
	plane := b.y.len() * b.x.len()
	if plane%(2*lineFloats) == 0 {
		plane += lineFloats
	}
	return view{b, w.floats.take(b.n.len() * b.c.len() * plane), b.c.len() * plane, plane, b.x.len(), 1}
}

// blankPixels lends interleaved room for a box.
func (w *workspace) blankPixels(b box) view { return interleaved(b, w.floats.take(b.len())) }

// MoveChannels sets Dst[Batch,Pixels,Channels] to Src[Batch,Channels,Pixels] if Last is set, and otherwise moves
// the channels the other way.
type MoveChannels struct {
	Dst, Src                device.Buffer
	Batch, Channels, Pixels int
	Last                    bool
}

// Run implements driver.Kernel.
func (k MoveChannels) Run() {
	dst := newImages(k.Dst, k.Batch, k.Channels, 1, k.Pixels, k.Last)
	src := newImages(k.Src, k.Batch, k.Channels, 1, k.Pixels, !k.Last)
	channels := evenCut(k.Channels, bandChannels, lineFloats)
	pixels := evenCut(k.Pixels, bandFloats/channels.size, lineFloats)
	samples := evenCut(k.Batch, bandFloats/channels.size/pixels.size, 1)
	eachBlock(samples, pixels, channels, func(w *workspace, samples, pixels, channels span) {
		w.write(dst, w.read(src, box{samples, channels, span{0, 1}, pixels}))
	})
}
