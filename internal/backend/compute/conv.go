package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// ConvShape describes a two-dimensional convolution of NCHW or NHWC images by OIHW weights.
//
// Its kernels have three methods: a plain MatMul, Winograd's, and for any other shape a product of patches.
// The batch has no say in the choice, so that no sample's result depends on the others.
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

// winograd reports whether that method suits the shape, and pays.
func (s ConvShape) winograd() bool {
	const leastChannels, leastSide = 32, 6
	h, w := s.Out()
	return s.KernelH == 3 && s.KernelW == 3 && s.Stride == 1 && min(h, w) >= leastSide &&
		min(s.InChannels, s.OutChannels) >= leastChannels && s.InChannels%cpu.TileCols == 0 && s.OutChannels%cpu.TileCols == 0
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
		MatMul{C: k.Y, A: k.X, B: k.W, Bias: bias, M: y.bounds().pixels(), N: s.OutChannels, K: s.InChannels, TransB: true}.Run()
	case s.winograd():
		winogradConv{y: y, x: x, filters: filters, bias: bias, padding: s.Padding}.run()
	default:
		s.byPatches(y, x, filters, bias)
	}
}

// ConvInputGrad sets DX to the gradient of a convolution's input.
type ConvInputGrad struct {
	DX, DY, W device.Buffer
	Shape     ConvShape
}

// Run implements driver.Kernel.
func (k ConvInputGrad) Run() {
	s := k.Shape
	dx, dy, filters := s.inputs(k.DX), s.outputs(k.DY), s.filters(k.W)
	switch {
	case s.pointwise():
		MatMul{C: k.DX, A: k.DY, B: k.W, M: dx.bounds().pixels(), N: s.InChannels, K: s.OutChannels}.Run()
	case s.winograd():
		winogradConv{y: dx, x: dy, filters: filters, padding: 2 - s.Padding, backward: true}.run()
	default:
		s.byPhases(dx, dy, filters)
	}
}
