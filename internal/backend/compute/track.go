package compute

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
)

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
