package compute

import (
	"iter"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// PoolShape describes a square window moved over NCHW or NHWC images. Every window overlaps its image.
//
// Its kernels work on an interleaved copy of a band of rows, so that their loops run along a pixel's channels.
type PoolShape struct {
	Batch, Channels, Height, Width, Size, Stride, Padding int
	ChannelsLast                                          bool
}

// A band of images that stays in the second-level cache has about so many channels, and values in all.
const (
	bandChannels = 128
	bandFloats   = 48 << 10
)

// Out returns the height and width of the output.
func (s PoolShape) Out() (h, w int) {
	return (s.Height+2*s.Padding-s.Size)/s.Stride + 1, (s.Width+2*s.Padding-s.Size)/s.Stride + 1
}

func (s PoolShape) grids(in, out device.Buffer) (x, y grid) {
	h, w := s.Out()
	return newImages(in, s.Batch, s.Channels, s.Height, s.Width, s.ChannelsLast), newImages(out, s.Batch, s.Channels, h, w, s.ChannelsLast)
}

// under returns the inputs along one axis that some outputs' windows cover, padding among them.
func (s PoolShape) under(out span) span {
	return span{out.lo*s.Stride - s.Padding, (out.hi-1)*s.Stride - s.Padding + s.Size}
}

// over returns the outputs, of n along one axis, whose windows cover any of some inputs.
func (s PoolShape) over(in span, n int) span {
	return span{ceilDiv(max(in.lo+s.Padding-s.Size+1, 0), s.Stride), (in.hi-1+s.Padding)/s.Stride + 1}.within(n)
}

// eachBand calls body, from several threads, on bands of g whose every pixel stands for some number of inputs.
func eachBand(g grid, inputs int, body func(w *workspace, band box)) {
	channels := min(max(g.channels, 1), bandChannels)
	g.bounds().cutPixels(bandFloats/channels/inputs).each(bandChannels, body)
}

// A window is one output pixel's channels, with its place in an interleaved output and the inputs that it covers.
type window struct {
	values     []float32
	at, sample int
	y, x       span
}

// windows yields each pixel of a band of the output, with as much of its window as lies in some rows of the input.
func (s PoolShape) windows(out view, rows span) iter.Seq[window] {
	h, w := s.Out()
	return func(yield func(window) bool) {
		for n := out.n.lo; n < out.n.hi; n++ {
			for i := out.y.lo; i < out.y.hi; i++ {
				y := s.under(span{i, i + 1})
				y = span{max(y.lo, rows.lo), min(y.hi, rows.hi)}
				for j := range w {
					if !yield(window{out.channels(n, i, j), ((n*h+i)*w+j)*s.Channels + out.c.lo, n, y, s.under(span{j, j + 1}).within(s.Width)}) {
						return
					}
				}
			}
		}
	}
}

// pool sets y to what reduce makes of each window of x.
func (s PoolShape) pool(y, x device.Buffer, reduce func(o window, in *view)) {
	inputs, outputs := s.grids(x, y)
	eachBand(outputs, s.Stride*s.Stride, func(w *workspace, band box) {
		in := w.fill(w.blankPixels(box{band.n, band.c, s.under(band.y).within(s.Height), span{0, s.Width}}), inputs)
		out := w.blankPixels(band)
		for o := range s.windows(out, in.y) {
			reduce(o, &in)
		}
		w.write(outputs, out)
	})
}

// unpool sets dx to the sum of what spread adds to it for each window of dy.
func (s PoolShape) unpool(dx, dy device.Buffer, spread func(o window, in *view)) {
	inputs, outputs := s.grids(dx, dy)
	eachBand(inputs, 1, func(w *workspace, band box) {
		in := interleaved(band, w.zeros(band.len()))
		out := w.fill(w.blankPixels(box{band.n, band.c, s.over(band.y, outputs.height), span{0, outputs.width}}), outputs)
		for o := range s.windows(out, in.y) {
			spread(o, &in)
		}
		w.write(inputs, in)
	})
}

// MaxPool sets Y to the first greatest value in each window of X, and the int32 Places to which pixel of its
// image that is. Places is NHWC in either layout.
type MaxPool struct {
	Y, Places, X device.Buffer
	Shape        PoolShape
}

// Run implements driver.Kernel.
func (k MaxPool) Run() {
	checkLen(k.Y.Len(), k.Places)
	all, width := elements[int32](k.Places), k.Shape.Width
	k.Shape.pool(k.Y, k.X, func(o window, x *view) {
		places := all[o.at:][:len(o.values)]
		copy(o.values, x.channels(o.sample, o.y.lo, o.x.lo))
		places[0] = int32(o.y.lo*width + o.x.lo)
		replicate(places, 1)
		for i := o.y.lo; i < o.y.hi; i++ {
			for j := o.x.lo; j < o.x.hi; j++ {
				cpu.Raise(o.values, places, x.channels(o.sample, i, j), int32(i*width+j))
			}
		}
	})
}

// MaxPoolGrad sets DX to the gradient of a MaxPool's input.
type MaxPoolGrad struct {
	DX, DY, Places device.Buffer
	Shape          PoolShape
}

// Run implements driver.Kernel.
func (k MaxPoolGrad) Run() {
	checkLen(k.DY.Len(), k.Places)
	all, width := elements[int32](k.Places), k.Shape.Width
	k.Shape.unpool(k.DX, k.DY, func(o window, dx *view) {
		places := all[o.at:][:len(o.values)]
		for i := o.y.lo; i < o.y.hi; i++ {
			for j := o.x.lo; j < o.x.hi; j++ {
				cpu.AddAt(dx.channels(o.sample, i, j), places, o.values, int32(i*width+j))
			}
		}
	})
}

// AvgPool sets Y to the mean of each window of X, in which padding counts as zeros.
type AvgPool struct {
	Y, X  device.Buffer
	Shape PoolShape
}

// Run implements driver.Kernel.
func (k AvgPool) Run() {
	k.Shape.pool(k.Y, k.X, func(o window, x *view) {
		clear(o.values)
		for i := o.y.lo; i < o.y.hi; i++ {
			for j := o.x.lo; j < o.x.hi; j++ {
				cpu.Add(o.values, o.values, x.channels(o.sample, i, j))
			}
		}
		k.Shape.share(o.values)
	})
}

// AvgPoolGrad sets DX to the gradient of an AvgPool's input.
type AvgPoolGrad struct {
	DX, DY device.Buffer
	Shape  PoolShape
}

// Run implements driver.Kernel.
func (k AvgPoolGrad) Run() {
	k.Shape.unpool(k.DX, k.DY, func(o window, dx *view) {
		k.Shape.share(o.values)
		for i := o.y.lo; i < o.y.hi; i++ {
			for j := o.x.lo; j < o.x.hi; j++ {
				sums := dx.channels(o.sample, i, j)
				cpu.Add(sums, sums, o.values)
			}
		}
	})
}

// share divides values by a window's area.
func (s PoolShape) share(values []float32) {
	for i := range values {
		values[i] /= float32(s.Size * s.Size)
	}
}
