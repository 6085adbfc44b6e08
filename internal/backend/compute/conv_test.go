package compute

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

// A convolution is the three launches of one layer, on shared operands.
type convolution struct {
	forward Conv
	input   ConvInputGrad
	weight  ConvWeightGrad
}

func (s source) convolution(dtype func() device.DType, shape ConvShape) convolution {
	h, w := shape.Out()
	x := s.normal(dtype(), shape.Batch*shape.InChannels*shape.Height*shape.Width)
	dy := s.normal(dtype(), shape.Batch*shape.OutChannels*h*w)
	filters := s.normal(dtype(), shape.OutChannels*shape.InChannels*shape.KernelH*shape.KernelW)
	bias := s.normal(dtype(), shape.OutChannels)
	return convolution{
		Conv{Y: unwritten(dtype(), dy.Len()), X: x, W: filters, Bias: bias, Shape: shape},
		ConvInputGrad{DX: unwritten(dtype(), x.Len()), DY: dy, W: filters, Shape: shape},
		ConvWeightGrad{DW: unwritten(dtype(), filters.Len()), DBias: unwritten(dtype(), bias.Len()), X: x, DY: dy, Shape: shape},
	}
}

func (c convolution) Run() {
	c.forward.Run()
	c.input.Run()
	c.weight.Run()
}

// place returns where an element lies, given its place in NCHW.
func place(i, channels, pixels int, channelsLast bool) int {
	if channelsLast {
		return (i/pixels/channels*pixels+i%pixels)*channels + i/pixels%channels
	}
	return i
}

func (c convolution) exact() (y, dx, dw, dbias []exact) {
	s := c.forward.Shape
	x, w, bias, dy := float64s(c.forward.X), float64s(c.forward.W), float64s(c.forward.Bias), float64s(c.input.DY)
	y, dx, dw, dbias = make([]exact, len(dy)), make([]exact, len(x)), make([]exact, len(w)), make([]exact, s.OutChannels)
	outH, outW := s.Out()
	for out := range y {
		n, o := out/(outH*outW)/s.OutChannels, out/(outH*outW)%s.OutChannels
		top, left := out/outW%outH*s.Stride-s.Padding, out%outW*s.Stride-s.Padding
		out = place(out, s.OutChannels, outH*outW, s.ChannelsLast)
		if len(bias) > 0 {
			y[out].add(bias[o])
		}
		dbias[o].add(dy[out])
		for channel := range s.InChannels {
			for i := max(0, -top); i < min(s.KernelH, s.Height-top); i++ {
				for j := max(0, -left); j < min(s.KernelW, s.Width-left); j++ {
					in := place(((n*s.InChannels+channel)*s.Height+top+i)*s.Width+left+j, s.InChannels, s.Height*s.Width, s.ChannelsLast)
					tap := ((o*s.InChannels+channel)*s.KernelH+i)*s.KernelW + j
					y[out].add(x[in] * w[tap])
					dx[in].add(dy[out] * w[tap])
					dw[tap].add(dy[out] * x[in])
				}
			}
		}
	}
	return y, dx, dw, dbias
}

func TestConvolutionMatchesFloat64(t *testing.T) {
	s := newSource()
	shapes := []ConvShape{
		{0, 2, 5, 5, 3, 3, 3, 1, 1, false},
		{3, 1, 28, 28, 16, 4, 4, 2, 1, false},
		{12, 16, 14, 14, 8, 4, 4, 2, 1, false},
		{1, 3, 61, 70, 5, 7, 7, 2, 3, false},   // bands of rows, with all remainders in one phase
		{1, 5, 47, 91, 3, 3, 3, 2, 1, false},   // bands of rows, with a phase for each remainder
		{2, 1, 2, 1100, 2, 1, 3, 1, 1, false},  // a row that is longer than a block
		{2, 70, 4, 4, 35, 3, 3, 1, 1, false},   // several blocks of taps
		{1, 270, 3, 3, 270, 1, 1, 2, 0, false}, // several blocks of columns, and phases with no taps
		{1, 2, 18, 18, 2, 17, 17, 1, 0, false}, // a filter that is larger than a block
		{1, 2, 2, 600, 2, 1, 1, 1, 3, false},   // bands that hold nothing but padding

		{0, 5, 3, 3, 4, 1, 1, 1, 0, false},
		{2, 270, 3, 5, 35, 1, 1, 1, 0, false}, // a plain product
		{1, 3, 75, 85, 4, 1, 1, 1, 0, false},  // shares that are rows
		{5, 3, 41, 39, 2, 1, 1, 1, 0, false},  // shares that are samples
		{3, 2, 67, 63, 3, 3, 3, 1, 1, false},
		{2, 32, 7, 6, 32, 3, 3, 1, 1, false}, // Winograd's method
	}
	for range 150 {
		shape := ConvShape{1 + s.IntN(3), 1 + s.IntN(10), 0, 0, 1 + s.IntN(19), 1 + s.IntN(5), 1 + s.IntN(5), 1 + s.IntN(4), s.IntN(4), false}
		shape.Height = max(shape.KernelH-2*shape.Padding, 1) + s.IntN(10)
		shape.Width = max(shape.KernelW-2*shape.Padding, 1) + s.IntN(10)
		shapes = append(shapes, shape)
	}
	for _, shape := range shapes {
		shape.ChannelsLast = s.IntN(2) == 0
		for _, dtype := range []func() device.DType{single, s.dtype} {
			shape.ChannelsLast = !shape.ChannelsLast
			c := s.convolution(dtype, shape)
			c.forward.Bias = s.perhaps(c.forward.Bias)
			c.Run()
			y, dx, dw, dbias := c.exact()
			requireNear(t, y, c.forward.Y, "Y", shape)
			requireNear(t, dx, c.input.DX, "DX", shape)
			requireNear(t, dw, c.weight.DW, "DW", shape)
			requireNear(t, dbias, c.weight.DBias, "DBias", shape)
		}
	}
}

func TestConvolutionBitsDependOnNeitherThreadsNorOtherSamples(t *testing.T) {
	for _, shape := range []ConvShape{
		{13, 40, 13, 13, 70, 3, 3, 2, 1, false}, {13, 32, 7, 7, 32, 3, 3, 1, 1, true}, {13, 20, 23, 23, 20, 1, 1, 1, 0, true},
		{13, 130, 2, 2, 260, 1, 1, 1, 0, true}, {13, 64, 6, 6, 128, 3, 3, 1, 1, false}, // cut finer for more threads
	} {
		c := newSource().convolution(single, shape)
		requireSameOnAnyThreads(t, func() []byte {
			c.Run()
			return bitsOf(c.forward.Y, c.input.DX, c.weight.DW, c.weight.DBias)
		})

		sample := func(b device.Buffer) device.Buffer { return b.Slice(b.Len()/13*9, b.Len()/13*10) }
		forward, input := c.forward, c.input
		forward.Shape.Batch, forward.X, forward.Y = 1, sample(forward.X), unwritten(device.Float32, forward.Y.Len()/13)
		input.Shape.Batch, input.DY, input.DX = 1, sample(input.DY), unwritten(device.Float32, input.DX.Len()/13)
		forward.Run()
		input.Run()
		require.Equal(t, bitsOf(sample(c.forward.Y), sample(c.input.DX)), bitsOf(forward.Y, input.DX))
	}
}

func TestConvWeightGradComputesEitherOutputAlone(t *testing.T) {
	both := newSource().convolution(single, ConvShape{3, 4, 9, 9, 5, 3, 3, 1, 1, false}).weight
	both.Run()
	dw := ConvWeightGrad{DW: unwritten(device.Float32, both.DW.Len()), X: both.X, DY: both.DY, Shape: both.Shape}
	dbias := ConvWeightGrad{DBias: unwritten(device.Float32, both.DBias.Len()), DY: both.DY, Shape: both.Shape}
	dw.Run()
	dbias.Run()
	require.Equal(t, bitsOf(both.DW, both.DBias), bitsOf(dw.DW, dbias.DBias))
}
