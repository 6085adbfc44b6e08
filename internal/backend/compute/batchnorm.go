package compute

import (
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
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

// BatchStats sets the float32 Stats [3,Channels] to each channel's mean, to what rounding took from that, and to
// its biased variance. All are 0 if the channels are empty.
type BatchStats struct {
	Stats, X device.Buffer
	Shape    ChannelShape
}

// Run implements driver.Kernel.
//
// Moments about a point far from the mean lose the variance to cancellation. The mean of a few values is nearly always
// near enough, so one pass will do; where it is not, they are taken again about the mean.
func (k BatchStats) Run() {
	s, stats := k.Shape, floats(k.Stats)
	checkLen(s.size(), k.X)
	checkLen(3*s.Channels, k.Stats)
	clear(stats)
	if s.size() == 0 {
		return
	}
	w := newWorkspace()
	defer w.release()
	mean, residue, variance := stats[:s.Channels], stats[s.Channels:2*s.Channels], stats[2*s.Channels:]
	refine := func() (near bool) {
		sum, squares := s.tiling().moments(w, k.X, mean)
		near = true
		perValue := 1 / float64(s.PerChannel())
		for c, center := range mean {
			shift := float64(sum[c]) * perValue
			spread := float64(squares[c])*perValue - shift*shift
			near = near && !tooFar(shift, spread)
			exact := float64(center) + shift
			mean[c], variance[c] = float32(exact), float32(max(spread, 0))
			residue[c] = float32(exact - float64(mean[c]))
		}
		return near
	}
	s.guessMean(w, mean, k.X)
	if !refine() {
		refine()
	}
}

// guessMean sets mean to that of a few values of each channel, which is exact for a constant one. Steps of the
// golden ratio spread them over the samples and over the pixels, whatever the numbers of those.
func (s ChannelShape) guessMean(w *workspace, mean []float32, x device.Buffer) {
	const samples = 8
	sample := func(i int) []float32 {
		_, fraction := math.Modf(float64(i+1) * math.Phi)
		place := int(fraction * float64(s.PerChannel()))
		return s.across(w, x, place/s.Spatial, place%s.Spatial)
	}
	first, sum, squares := cpu.Channels{Rows: 1, Spatial: 1, Mean: sample(0)}, w.zeros(s.Channels), w.zeros(s.Channels)
	for i := range w.indices(1, samples) {
		first.Moments(sum, squares, cpu.Floats(sample(i)))
	}
	cpu.Scale(sum, sum, 1.0/samples)
	cpu.Add(mean, first.Mean, sum)
}

// across returns the value of each channel at one place of one row.
func (s ChannelShape) across(w *workspace, x device.Buffer, row, place int) []float32 {
	lo := row*s.Channels*s.Spatial + place
	if s.Spatial == 1 {
		return w.input(x.Slice(lo, lo+s.Channels))
	}
	values, all := w.floats.take(s.Channels), valuesOf(x)
	for c := range values {
		values[c] = all.At(lo + c*s.Spatial)
	}
	return values
}

// A Statistic is one of the things that a BatchNorm keeps track of.
type Statistic uint8

// The statistics, and what a batch makes of each.
const (
	RunningMean     Statistic = iota // moves by Momentum towards the batch's mean
	RunningVariance                  // moves by Momentum towards the batch's unbiased variance
	BatchCount                       // grows by 1
)

// Track sets Dst to the statistic in Src after a batch with Count values in each channel, and Stats as BatchStats
// leaves them. A batch that is empty, or of whose Stats any is not finite, changes nothing.
type Track struct {
	Statistic       Statistic
	Dst, Src, Stats device.Buffer
	Count           int
	Momentum        float32
}

// Run implements driver.Kernel.
func (k Track) Run() {
	checkLen(k.Dst.Len(), k.Src)
	w := newWorkspace()
	defer w.release()
	stats, values := floats(k.Stats), w.output(k.Dst)
	widen(values, k.Src)
	approach := func(targets []float32, factor float64) {
		checkLen(len(targets), k.Dst)
		momentum := float64(k.Momentum)
		for c, target := range targets {
			values[c] = float32((1-momentum)*float64(values[c]) + momentum*factor*float64(target))
		}
	}
	switch channels := len(stats) / 3; {
	case k.Count == 0 || slices.ContainsFunc(stats, func(v float32) bool { return v*0 != 0 }):
	case k.Statistic == RunningMean:
		approach(stats[:channels], 1)
	case k.Statistic == RunningVariance:
		approach(stats[2*channels:], float64(k.Count)/float64(k.Count-1))
	default:
		values[0]++
	}
	commit(k.Dst, values)
}
