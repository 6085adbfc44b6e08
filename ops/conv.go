package ops

import (
	"cmp"
	"slices"

	"github.com/zeroshard/zeroshard/device"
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
	if !t.requireFloats(name, append(present(bias), x, weight)...) || !options.Layout.known(t, name) {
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

// A Window is the square that pooling moves over an image. One that would cross the padding's edge is left out.
type Window struct {
	// Size is the length of a side.
	Size int
	// Stride is the step, both down and across. Zero means Size.
	Stride int
	// Padding is added on every side of the image. It may be at most half of Size.
	Padding int
	// Layout is that of the input and the result.
	Layout Layout
}

// MaxPool2d returns the greatest value in each window of the images x.
// The gradient goes to the first of equal values.
func (x *Tensor) MaxPool2d(window Window) *Tensor {
	const name = "max pool"
	s, shape := x.pooled(name, window)
	return x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{x}, Shape: shape, DType: x.dtype, StateLen: product(shape),
		Forward: launch(func(c Call) compute.MaxPool {
			return compute.MaxPool{Y: c.Out, Places: c.State.As(device.Int32), X: c.In[0], Shape: s}
		}),
		Rules: []Rule{{For: []int{0}, Reads: []int{State}, Run: launch(func(c Call) compute.MaxPoolGrad {
			return compute.MaxPoolGrad{DX: c.DIn[0], DY: c.DOut, Places: c.State.As(device.Int32), Shape: s}
		})}},
	})
}

// AvgPool2d returns the mean of each window of the images x. Padding counts as zeros.
func (x *Tensor) AvgPool2d(window Window) *Tensor {
	const name = "average pool"
	s, shape := x.pooled(name, window)
	return x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{x}, Shape: shape, DType: x.dtype,
		Forward: launch(func(c Call) compute.AvgPool { return compute.AvgPool{Y: c.Out, X: c.In[0], Shape: s} }),
		Rules: []Rule{{For: []int{0}, Run: launch(func(c Call) compute.AvgPoolGrad {
			return compute.AvgPoolGrad{DX: c.DIn[0], DY: c.DOut, Shape: s}
		})}},
	})
}

// GlobalAvgPool2d returns the mean of each channel of each image of x, as images of one pixel in the same layout.
func (x *Tensor) GlobalAvgPool2d(layout Layout) *Tensor {
	const name = "global average pool"
	if !x.readyImages(name, layout) {
		return x.tape.failed()
	}
	channels, pixels := layout.split(x.shape)
	shape := layout.join(x.shape[0], channels, 1, 1)
	if layout == ChannelsLast {
		x = x.ToChannelsFirst()
		defer x.Free()
	}
	return x.sumRows(name, shape, x.dtype, product(pixels))
}

// pooled returns the kernel's and the result's shapes, or fails the tape.
func (x *Tensor) pooled(name string, w Window) (s compute.PoolShape, shape []int) {
	if !x.readyImages(name, w.Layout) {
		return s, nil
	}
	channels, pixels := w.Layout.split(x.shape)
	s = compute.PoolShape{
		Batch: x.shape[0], Channels: channels, Height: pixels[0], Width: pixels[1],
		Size: w.Size, Stride: cmp.Or(w.Stride, w.Size), Padding: w.Padding, ChannelsLast: w.Layout == ChannelsLast,
	}
	switch {
	case !extents(s.Size, s.Stride, s.Padding) || s.Size == 0 || s.Padding > s.Size/2:
		x.tape.failf(name, "window %+v needs a size and a stride from 1 to %d, and padding of at most half its size", w, maxExtent)
	case s.Size > min(s.Height, s.Width)+2*s.Padding:
		x.tape.failf(name, "input %v is smaller than window %+v", x.shape, w)
	default:
		outH, outW := s.Out()
		return s, w.Layout.join(s.Batch, channels, outH, outW)
	}
	return s, nil
}

func (x *Tensor) readyImages(name string, layout Layout) bool {
	if !x.tape.requireFloats(name, x) || !layout.known(x.tape, name) {
		return false
	}
	if len(x.shape) == 4 {
		if _, pixels := layout.split(x.shape); !slices.Contains(pixels, 0) {
			return true
		}
	}
	x.tape.failf(name, "input %v is not %s with pixels in each image", x.shape, layout.describe("channels"))
	return false
}
