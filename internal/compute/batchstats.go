package compute

import (
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/device"
)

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
		sum, squares := s.moments(w, k.X, mean)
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

// tooFar reports whether moments about a point at this distance from the mean have lost too much of the variance.
func tooFar(shift, variance float64) bool {
	const nearEnough = 2 // standard deviations
	return shift*shift > nearEnough*nearEnough*variance
}

// guessMean sets mean to that of a few values of each channel, which is exact for a constant one. Steps of the
// golden ratio spread them over the samples and over the pixels, whatever the numbers of those.
func (s ChannelShape) guessMean(w *workspace, mean []float32, x device.Buffer) {
	const samples = 4
	clear(mean)
	for i := range w.pieces(cut{samples, 1}) {
		_, fraction := math.Modf(float64(i.hi) * math.Phi)
		place := int(fraction * float64(s.PerChannel()))
		values, share := s.across(w, x, place/s.Spatial, place%s.Spatial), 1/float32(i.hi)
		for c, v := range values {
			mean[c] += (v - mean[c]) * share
		}
	}
}

// across returns the value of each channel at one place of one row.
func (s ChannelShape) across(w *workspace, x device.Buffer, row, place int) []float32 {
	lo := row*s.Channels*s.Spatial + place
	if s.Spatial == 1 {
		return w.input(x.Slice(lo, lo+s.Channels))
	}
	values := w.floats.take(s.Channels)
	for c := range values {
		widen(values[c:c+1], x.Slice(lo+c*s.Spatial, lo+c*s.Spatial+1))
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
