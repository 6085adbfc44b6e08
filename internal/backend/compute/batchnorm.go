package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
)

// ChannelNorm is what all the kernels of one BatchNorm share. They write n for (x - Mean) / sqrt(Variance + Eps).
type ChannelNorm struct {
	Mean, Variance device.Buffer // [Channels]; an absent Mean is 0
	Shape          ChannelShape
	Eps            float32
}

// load returns each channel's mean, and the reciprocal of its standard deviation.
func (n ChannelNorm) load(w *workspace) (mean, invStd []float32) {
	checkLen(n.Shape.Channels, n.Variance)
	invStd = w.floats.take(n.Shape.Channels)
	for c, variance := range w.input(n.Variance) {
		invStd[c] = 1 / float32(math.Sqrt(float64(variance+n.Eps)))
	}
	return w.parameter(n.Mean, n.Shape.Channels, 0), invStd
}

// BatchNorm sets Y to n*Weight + Bias, of which either may be absent.
type BatchNorm struct {
	Y, X, Weight, Bias device.Buffer
	Norm               ChannelNorm
}

// Run implements driver.Kernel.
func (k BatchNorm) Run() {
	s, shared := k.Norm.Shape, newWorkspace()
	defer shared.release()
	checkLen(s.size(), k.Y, k.X)
	mean, scale := k.Norm.load(shared)
	for c, weight := range shared.parameter(k.Weight, s.Channels, 1) {
		scale[c] *= weight
	}
	s.tiling().normalize(k.Y, k.X, mean, scale, shared.parameter(k.Bias, s.Channels, 0))
}

// BatchNormSums sets the float32 Sums [2,Channels] to each channel's sum of DY*n, and then of DY. Those are the gradients of the
// weight and the bias, so it rounds them to DWeight and DBias too. Any of the three may be absent.
type BatchNormSums struct {
	Sums, DWeight, DBias, DY, X device.Buffer
	Norm                        ChannelNorm
}

// Run implements driver.Kernel.
func (k BatchNormSums) Run() {
	s, shared := k.Norm.Shape, newWorkspace()
	defer shared.release()
	checkLen(s.size(), k.DY, k.X)
	checkOptionalLen(s.Channels, k.DWeight, k.DBias)
	checkOptionalLen(2*s.Channels, k.Sums)
	mean, invStd := k.Norm.load(shared)
	sum, dot := s.tiling().gradSums(shared, k.DY, k.X, mean)
	for c, factor := range invStd {
		dot[c] *= factor
	}
	narrow(k.DWeight, dot)
	narrow(k.DBias, sum)
	narrow(section(k.Sums, 0, s.Channels), dot)
	narrow(section(k.Sums, s.Channels, 2*s.Channels), sum)
}

// BatchNormInputGrad sets DX to the gradient of a BatchNorm whose mean and variance are those of a batch, of which
// X may be a part. That batch has Count values in each channel, and Sums is BatchNormSums' over all of it.
type BatchNormInputGrad struct {
	DX, DY, X, Weight, Sums device.Buffer
	Norm                    ChannelNorm
	Count                   int
}

// Run implements driver.Kernel.
func (k BatchNormInputGrad) Run() {
	s, shared := k.Norm.Shape, newWorkspace()
	defer shared.release()
	checkLen(s.size(), k.DX, k.DY, k.X)
	checkLen(2*s.Channels, k.Sums)
	mean, invStd := k.Norm.load(shared)
	dot, sum, perValue := floats(k.Sums), floats(k.Sums)[s.Channels:], 1/float32(k.Count)
	scale, offset, slope := shared.floats.take(s.Channels), shared.floats.take(s.Channels), shared.floats.take(s.Channels)
	for c, weight := range shared.parameter(k.Weight, s.Channels, 1) {
		scale[c] = invStd[c] * weight
		offset[c], slope[c] = sum[c]*perValue*scale[c], dot[c]*perValue*invStd[c]*scale[c]
	}
	s.tiling().inputGrad(k.DX, k.DY, k.X, mean, scale, offset, slope)
}
