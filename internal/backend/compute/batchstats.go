package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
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

// tooFar reports whether moments about a point at this distance from the mean have lost too much of the variance.
func tooFar(shift, variance float64) bool {
	const nearEnough = 2 // standard deviations
	return shift*shift > nearEnough*nearEnough*variance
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
	for i := range w.pieces(cut{samples - 1, 1}) {
		first.Moments(sum, squares, cpu.Floats(sample(i.hi)))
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
