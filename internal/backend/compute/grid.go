package compute

import "github.com/zeroshard/zeroshard/device"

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

func (g grid) flush(v view) { g.cast(v, narrow) }

// cast pairs each run of a view that open made with the same run of a 16-bit grid.
func (g grid) cast(v view, convert func(device.Buffer, []float32)) {
	if g.buffer.DType() == device.Float32 {
		return
	}
	g, b := g.stored(v.box)
	v = planar(b, v.data)
	run := v.row
	if run == g.width {
		if run = v.plane; v.y.len() == g.height {
			run = v.sample
		}
	}
	whole := planar(g.bounds(), nil)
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
