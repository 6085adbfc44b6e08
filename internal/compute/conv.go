package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// ConvShape describes a two-dimensional convolution of NCHW or NHWC images by OIHW weights.
//
// Each of its kernels is a matrix product whose left operand is a matrix of patches, with a row for each pixel
// and a column for each tap of the filter. That matrix is never built: it is a view of the padded images.
type ConvShape struct {
	Batch, InChannels, Height, Width, OutChannels, KernelH, KernelW, Stride, Padding int
	ChannelsLast                                                                     bool
}

// Out returns the height and width of the output.
func (s ConvShape) Out() (h, w int) {
	return (s.Height+2*s.Padding-s.KernelH)/s.Stride + 1, (s.Width+2*s.Padding-s.KernelW)/s.Stride + 1
}

func (s ConvShape) inputs(b device.Buffer) grid {
	return newImages(b, s.Batch, s.InChannels, s.Height, s.Width, s.ChannelsLast)
}

func (s ConvShape) outputs(b device.Buffer) grid {
	h, w := s.Out()
	return newImages(b, s.Batch, s.OutChannels, h, w, s.ChannelsLast)
}

func (s ConvShape) filters(b device.Buffer) grid {
	return newGrid(b, s.OutChannels, s.InChannels, s.KernelH, s.KernelW)
}

// patches returns the patches of some channels of x that lie under some rows of the output.
func (s ConvShape) patches(w *workspace, x grid, samples, channels, rows span) kernel.Matrix {
	_, width := s.Out()
	under := func(out span, taps int) span {
		return span{out.lo*s.Stride - s.Padding, (out.hi-1)*s.Stride - s.Padding + taps}
	}
	v := w.stage(x, box{samples, channels, under(rows, s.KernelH), under(span{0, width}, s.KernelW)})
	return kernel.Matrix{
		Data: v.data,
		Rows: w.offsets(0, axis{samples.len(), v.sample}, axis{rows.len(), s.Stride * v.row}, axis{width, s.Stride * v.pixel}),
		Cols: w.offsets(0, axis{channels.len(), v.plane}, axis{s.KernelH, v.row}, axis{s.KernelW, v.pixel}),
	}
}

// taps returns some filters as a matrix with a row for each tap, and a column for each filter.
func (w *workspace) taps(filters view) kernel.Matrix {
	return kernel.Matrix{
		Data: filters.data,
		Rows: w.offsets(0, axis{filters.c.len(), filters.plane}, axis{filters.y.len(), filters.row}, axis{filters.x.len(), 1}),
		Cols: w.offsets(0, axis{filters.n.len(), filters.sample}),
	}
}

// Conv sets Y to the convolution of X by W, plus Bias if that is present.
type Conv struct {
	Y, X, W, Bias device.Buffer
	Shape         ConvShape
}

// Run implements driver.Kernel.
func (k Conv) Run() {
	s, bias := k.Shape, k.Bias
	y, x, filters := s.outputs(k.Y), s.inputs(k.X), s.filters(k.W)
	checkOptionalLen(s.OutChannels, bias)
	samples, rows := y.cutPixels(blockRows)
	depth := evenCut(s.InChannels, blockDepth/(s.KernelH*s.KernelW), 1)
	eachBlock(samples, rows, cutCols(s.OutChannels, blockCols), func(w *workspace, samples, rows, outs span) {
		p := w.newProduct(samples.len()*rows.len()*y.width, outs.len(), w.input(section(bias, outs.lo, outs.hi)))
		for ins := range w.pieces(depth) {
			weights := w.read(filters, box{outs, ins, span{0, s.KernelH}, span{0, s.KernelW}})
			w.multiply(p, s.patches(w, x, samples, ins, rows), w.taps(weights))
		}
		out := w.open(y, box{samples, outs, rows, span{0, y.width}})
		kernel.Copy(w.pixels(out), w.result(p))
		y.flush(out)
	})
}
