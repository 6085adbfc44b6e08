package ops

import (
	"cmp"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// ConvOptions says how a convolution's kernel moves over its input.
type ConvOptions struct {
	// Stride is the step, both down and across. Zero means 1.
	Stride int
	// Padding is the number of zeros added on every side.
	Padding int
	// Layout is that of the input and the result. The weight's is always the same.
	Layout Layout
}

// Conv2d convolves x [batch, in, height, width], or x in another layout, by weight [out, in, height, width], and
// adds bias [out], which may be nil. It casts x to the weight's type.
func (x *Tensor) Conv2d(weight, bias *Tensor, options ConvOptions) *Tensor {
	const name = "conv2d"
	t := x.tape
	if !t.readyFloats(name, append(present(bias), x, weight)...) || !options.Layout.known(t, name) {
		return t.failed()
	}
	layout := options.Layout
	if len(x.shape) != 4 || len(weight.shape) != 4 || x.shape[layout.channelAxis()] != weight.shape[1] {
		return t.failf(name, "input %v and weight %v are not %s and [out in height width]", x.shape, weight.shape, layout.describe("in"))
	}
	in, pixels := layout.split(x.shape)
	s := compute.ConvShape{
		Batch: x.shape[0], InChannels: in, Height: pixels[0], Width: pixels[1],
		OutChannels: weight.shape[0], KernelH: weight.shape[2], KernelW: weight.shape[3],
		Stride: cmp.Or(options.Stride, 1), Padding: options.Padding, ChannelsLast: layout == ChannelsLast,
	}
	switch {
	case !bias.absentOrVector(s.OutChannels):
		return t.failf(name, "weight %v and bias %v differ in output channels", weight.shape, bias.shape)
	case !extents(s.Stride, s.Padding):
		return t.failf(name, "stride %d and padding %d must be from 0 to %d", s.Stride, s.Padding, maxExtent)
	case weight.Len() == 0 || slices.Contains(x.shape[1:], 0):
		return t.failf(name, "of input %v and weight %v, only the batch may be empty", x.shape, weight.shape)
	case s.KernelH > s.Height+2*s.Padding || s.KernelW > s.Width+2*s.Padding:
		return t.failf(name, "input %v with padding %d is smaller than the kernel of weight %v", x.shape, s.Padding, weight.shape)
	}
	outH, outW := s.Out()
	cast := x.Cast(weight.dtype)
	defer cast.Free()
	return t.Apply(Op{
		Name: name, Inputs: []*Tensor{cast, weight, bias}, Shape: layout.join(s.Batch, s.OutChannels, outH, outW), DType: weight.dtype,
		Forward: launch(func(c Call) compute.Conv {
			return compute.Conv{Y: c.Out, X: c.In[inX], W: c.In[inWeight], Bias: c.In[inBias], Shape: s}
		}),
		Rules: []Rule{
			{For: []int{inX}, Reads: []int{inWeight}, Run: launch(func(c Call) compute.ConvInputGrad {
				return compute.ConvInputGrad{DX: c.DIn[inX], DY: c.DOut, W: c.In[inWeight], Shape: s}
			})},
			{For: []int{inBias, inWeight}, Reads: []int{inX}, Run: launch(func(c Call) compute.ConvWeightGrad {
				return compute.ConvWeightGrad{DW: c.DIn[inWeight], DBias: c.DIn[inBias], X: c.In[inX], DY: c.DOut, Shape: s}
			})},
		},
	})
}

// maxExtent bounds a stride, a padding or a window, so that no offset computed from them overflows.
const maxExtent = 1 << 15

func extents(lengths ...int) bool {
	return slices.Min(lengths) >= 0 && slices.Max(lengths) <= maxExtent
}
