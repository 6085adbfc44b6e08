package kernels

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

func conv(w *gpu.Work, k compute.Conv) {
	s := convolution(k.Shape)
	multiply(w, s.outputs(k.Y), s.patches(k.X), s.filters(k.W).t(), k.Bias)
}

func convWeightGrad(w *gpu.Work, k compute.ConvWeightGrad) {
	s := convolution(k.Shape)
	dy := s.outputs(k.DY)
	if k.DW.Size() > 0 {
		multiply(w, s.filters(k.DW), dy.t(), s.patches(k.X), device.Buffer{})
	}
	if k.DBias.Size() > 0 {
		pixels, _ := dy.shape()
		one := w.Scratch(device.Float32, 1)
		fill(w, compute.Fill{Dst: one, Value: 1})
		multiply(w, rowMajor(k.DBias, 1, s.OutChannels, false), newMatrix(one, flatSide(1, 0), flatSide(pixels, 0)), dy, device.Buffer{})
	}
}

// convInputGrad takes the inputs by phases: those that are whole strides apart meet the same taps of a filter, so their
// gradients are a convolution of DY by those taps.
func convInputGrad(w *gpu.Work, k compute.ConvInputGrad) {
	s := convolution(k.Shape)
	outH, outW := k.Shape.Out()
	taps := s.KernelH * s.KernelW
	for top := range min(s.Stride, s.Height) {
		for left := range min(s.Stride, s.Width) {
			y, x := s.phase(top, s.Height, s.KernelH), s.phase(left, s.Width, s.KernelW)
			filters := newMatrix(k.W, flatSide(s.InChannels, taps),
				s.taps(evenly(s.OutChannels, s.InChannels*taps), evenly(y.taps, s.Stride*s.KernelW), evenly(x.taps, s.Stride)))
			filters.Origin.At = y.firstTap*s.KernelW + x.firstTap
			dx := s.windows(k.DX, s.InChannels, y.inputs(s.Height, s.Stride), x.inputs(s.Width, s.Stride))
			multiply(w, dx, s.windows(k.DY, s.OutChannels, y.outputs(outH), x.outputs(outW)), filters.t(), device.Buffer{})
		}
	}
}

// A convolution views its operands as matrices.
type convolution compute.ConvShape

// A sweep is a window's path along one axis of an image: its tap t at place p is at first + p*stride + t*spacing.
type sweep struct{ size, first, places, stride, taps, spacing int }

// windows has a row for each place of a window on some images, and a column for each of its taps on each channel.
func (s convolution) windows(images device.Buffer, channels int, y, x sweep) matrix {
	pixel, plane := 1, y.size*x.size
	if s.ChannelsLast {
		pixel, plane = channels, 1
	}
	down := func(n int) shift { return shift{At: n * x.size * pixel, Y: n} }
	across := func(n int) shift { return shift{At: n * pixel, X: n} }
	m := matrix{
		Data: images, Origin: down(y.first).plus(1, across(x.first)), Height: y.size, Width: x.size,
		Rows: newSide(evenly(s.Batch, channels*y.size*x.size), matrixAxis{y.places, down(y.stride)}, matrixAxis{x.places, across(x.stride)}),
		Cols: s.taps(evenly(channels, plane), matrixAxis{y.taps, down(y.spacing)}, matrixAxis{x.taps, across(x.spacing)}),
	}
	if s.ChannelsLast {
		return m
	}
	return m.byColumns()
}

// taps numbers a window's taps in the order in which the images have them.
func (s convolution) taps(channels, y, x matrixAxis) side {
	if s.ChannelsLast {
		return newSide(y, x, channels)
	}
	return newSide(channels, y, x)
}

func (s convolution) patches(x device.Buffer) matrix {
	h, w := compute.ConvShape(s).Out()
	return s.windows(x, s.InChannels, sweep{s.Height, -s.Padding, h, s.Stride, s.KernelH, 1}, sweep{s.Width, -s.Padding, w, s.Stride, s.KernelW, 1})
}

// outputs has a row for each pixel.
func (s convolution) outputs(y device.Buffer) matrix {
	h, w := compute.ConvShape(s).Out()
	return s.windows(y, s.OutChannels, sweep{h, 0, h, 1, 1, 1}, sweep{w, 0, w, 1, 1, 1})
}

// filters has a row for each output channel.
func (s convolution) filters(weights device.Buffer) matrix {
	taps := s.KernelH * s.KernelW
	return newMatrix(weights, flatSide(s.OutChannels, s.InChannels*taps),
		s.taps(evenly(s.InChannels, taps), evenly(s.KernelH, s.KernelW), evenly(s.KernelW, 1)))
}

// A phase is the inputs along one axis that are whole strides after the first, and the taps that meet them.
type phase struct {
	first, places  int
	firstTap, taps int
	firstOutput    int // to which the first tap takes the first input
}

func (s convolution) phase(first, size, taps int) phase {
	tap := (first + s.Padding) % s.Stride
	return phase{first, ceilDiv(size-first, s.Stride), tap, ceilDiv(taps-tap, s.Stride), (first + s.Padding) / s.Stride}
}

func (p phase) inputs(size, stride int) sweep { return sweep{size, p.first, p.places, stride, 1, 1} }
func (p phase) outputs(size int) sweep        { return sweep{size, p.firstOutput, p.places, 1, p.taps, -1} }

var moveChannelsKernel = gpu.Define[compute.MoveChannels](imagesSource, "moveChannels")

func moveChannels(w *gpu.Work, k compute.MoveChannels) {
	const side = 32 // of a block's square
	moveChannelsKernel.Launch(w, k.Batch*ceilDiv(k.Channels, side)*ceilDiv(k.Pixels, side), gpu.Threads, k)
}
