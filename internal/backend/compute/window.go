package compute

import (
	"iter"

	"github.com/zeroshard/zeroshard/device"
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
