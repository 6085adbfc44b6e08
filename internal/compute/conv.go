package compute

import "github.com/zeroshard/zeroshard/device"

// ConvShape describes a two-dimensional convolution of NCHW images by OIHW weights.
type ConvShape struct {
	Batch, InChannels, Height, Width, OutChannels, KernelH, KernelW, Stride, Padding int
}

// Out returns the height and width of the output.
func (s ConvShape) Out() (h, w int) {
	return (s.Height+2*s.Padding-s.KernelH)/s.Stride + 1, (s.Width+2*s.Padding-s.KernelW)/s.Stride + 1
}

// each visits the indices of every product in the convolution.
func (s ConvShape) each(visit func(y, x, w int)) {
	outH, outW := s.Out()
	for y := range s.Batch * s.OutChannels * outH * outW {
		n, o := y/(outH*outW)/s.OutChannels, y/(outH*outW)%s.OutChannels
		top, left := y/outW%outH*s.Stride-s.Padding, y%outW*s.Stride-s.Padding
		for c := range s.InChannels {
			for i := max(0, -top); i < min(s.KernelH, s.Height-top); i++ {
				for j := max(0, -left); j < min(s.KernelW, s.Width-left); j++ {
					visit(y, ((n*s.InChannels+c)*s.Height+top+i)*s.Width+left+j, ((o*s.InChannels+c)*s.KernelH+i)*s.KernelW+j)
				}
			}
		}
	}
}

// Conv sets Y to the convolution of X by W, plus Bias if that is present.
type Conv struct {
	Y, X, W, Bias device.Buffer
	Shape         ConvShape
}

// Run implements driver.Kernel.
func (k Conv) Run() {
	y, x, w, bias := make([]float32, k.Y.Len()), widened(k.X), widened(k.W), widened(k.Bias)
	if outH, outW := k.Shape.Out(); len(bias) > 0 {
		for i := range y {
			y[i] = bias[i/(outH*outW)%len(bias)]
		}
	}
	k.Shape.each(func(i, j, l int) { y[i] += x[j] * w[l] })
	narrow(k.Y, y)
}

// ConvInputGrad sets DX to the gradient of a convolution's input.
type ConvInputGrad struct {
	DX, DY, W device.Buffer
	Shape     ConvShape
}

// Run implements driver.Kernel.
func (k ConvInputGrad) Run() {
	dx, dy, w := make([]float32, k.DX.Len()), widened(k.DY), widened(k.W)
	k.Shape.each(func(i, j, l int) { dx[j] += dy[i] * w[l] })
	narrow(k.DX, dx)
}

// ConvWeightGrad sets DW and DBias, whichever are present, to the gradients of a convolution's parameters.
type ConvWeightGrad struct {
	DW, DBias, X, DY device.Buffer
	Shape            ConvShape
}

// Run implements driver.Kernel.
func (k ConvWeightGrad) Run() {
	dw, dbias, x, dy := make([]float32, k.DW.Len()), make([]float32, k.DBias.Len()), widened(k.X), widened(k.DY)
	if len(dw) > 0 {
		k.Shape.each(func(i, j, l int) { dw[l] += dy[i] * x[j] })
	}
	if outH, outW := k.Shape.Out(); len(dbias) > 0 {
		for i, v := range dy {
			dbias[i/(outH*outW)%len(dbias)] += v
		}
	}
	narrow(k.DW, dw)
	narrow(k.DBias, dbias)
}
