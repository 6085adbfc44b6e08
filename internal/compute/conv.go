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

// pointwise reports whether the convolution is a plain product, of a matrix of pixels by the transposed weights.
func (s ConvShape) pointwise() bool {
	return s.ChannelsLast && s.KernelH == 1 && s.KernelW == 1 && s.Stride == 1 && s.Padding == 0
}

// under returns some channels of the inputs that lie under a box of outputs, padding among them.
func (s ConvShape) under(out box, channels span) box {
	along := func(out span, taps int) span {
		return span{out.lo*s.Stride - s.Padding, (out.hi-1)*s.Stride - s.Padding + taps}
	}
	return box{out.n, channels, along(out.y, s.KernelH), along(out.x, s.KernelW)}
}

// patches returns the patches of some channels of x that lie under a box of outputs.
func (s ConvShape) patches(w *workspace, x grid, out box, channels span) kernel.Matrix {
	v := w.compact(x, s.under(out, channels))
	return kernel.Matrix{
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
	switch {
	case s.pointwise():
		MatMul{C: k.Y, A: k.X, B: k.W, Bias: bias, M: s.Batch * s.Height * s.Width, N: s.OutChannels, K: s.InChannels, TransB: true}.Run()
	case s.winograd():
		winogradConv{y: y, x: x, filters: filters, bias: bias, padding: s.Padding}.run()
	default:
		s.byPatches(y, x, filters, bias)
	}
}

func (s ConvShape) byPatches(y, x, filters grid, bias device.Buffer) {
	samples, rows := y.bounds().cutPixels(blockRows)
	depth := evenCut(s.InChannels, blockDepth/(s.KernelH*s.KernelW), 1)
	eachBlock(samples, rows, cutCols(s.OutChannels, blockCols), func(w *workspace, samples, rows, outs span) {
		b := box{samples, outs, rows, span{0, y.width}}
		taps := func(ins span) box { return box{outs, ins, span{0, s.KernelH}, span{0, s.KernelW}} }
		p := w.newProduct(samples.len()*rows.len()*y.width, outs.len(), w.input(section(bias, outs.lo, outs.hi)))
		for ins := range w.pieces(depth) {
			ahead := w.addresses(y, b)
			if next := ins.next(s.InChannels); next.len() > 0 {
				ahead = w.join(w.addresses(filters, taps(next)), s.patchAddresses(w, x, b, next))
			}
			packed := w.pack(w.taps(w.read(filters, taps(ins))))
			w.run(kernel.Product{Dst: p.all(), Src: p.all(), A: s.patches(w, x, b, ins), B: packed, Ahead: ahead})
		}
		out := w.open(y, b)
		kernel.Copy(w.pixels(out), w.result(p))
		y.flush(out)
	})
}
