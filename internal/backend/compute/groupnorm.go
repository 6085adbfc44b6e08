package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// GroupNormShape describes values laid out as [Batch, Channels, Spatial], normalised in Groups of channels.
type GroupNormShape struct{ Batch, Channels, Spatial, Groups int }

// groupSize returns the number of values in a group.
func (s GroupNormShape) groupSize() int { return s.Channels / s.Groups * s.Spatial }

// cut divides the groups of all samples among threads.
func (s GroupNormShape) cut() cut { return fewPieces(s.Batch*s.Groups, s.groupSize()) }

// fewPieces divides n runs of values among threads. There are few pieces, since each has its own sums of the
// parameters' gradients.
func fewPieces(n, values int) cut {
	const mostPieces, leastValues = 32, 32 << 10
	return evenCut(n, max(ceilDiv(n, mostPieces), ceilDiv(leastValues, max(values, 1))), 1)
}

// A groupRun is consecutive groups of one sample.
type groupRun struct{ groups, channels, values span }

// eachRun cuts groups lo to hi into runs of about shortRun values, so that small groups share the cost of a call and
// stay in the first-level cache from one pass to the next. It takes back what body borrowed from w.
func (s GroupNormShape) eachRun(w *workspace, lo, hi int, body func(r groupRun)) {
	size, width, start := s.groupSize(), s.Channels/s.Groups, w.checkpoint()
	most := ceilDiv(shortRun, max(size, 1))
	for g := lo % s.Groups; lo < hi; w.rewind(start) {
		n := min(most, hi-lo, s.Groups-g)
		body(groupRun{span{lo, lo + n}, span{g * width, (g + n) * width}, span{lo * size, (lo + n) * size}})
		if lo, g = lo+n, g+n; g == s.Groups {
			g = 0
		}
	}
}

// loops returns the loops for groups of this shape, which lack only their Stats.
func (s GroupNormShape) loops() cpu.Groups {
	return cpu.Groups{Width: s.Channels / s.Groups, Spatial: s.Spatial}
}

// GroupNorm normalises X into Y, with Weight and Bias if they are present.
// Stats, float32 [Batch,Groups,2], receives each group's mean and reciprocal standard deviation.
// With Uncentered the mean is taken to be zero, so that values are divided by their root mean square.
// With ChannelsLast, which excludes that, they are laid out as [Batch, Spatial, Channels].
type GroupNorm struct {
	Y, Stats, X, Weight, Bias device.Buffer
	Shape                     GroupNormShape
	Eps                       float32
	Uncentered, ChannelsLast  bool
}

// Run implements driver.Kernel.
func (k GroupNorm) Run() {
	s, stats, pieces := k.Shape, floats(k.Stats), k.Shape.cut()
	checkLen(s.Batch*s.Channels*s.Spatial, k.Y, k.X)
	checkLen(2*pieces.n, k.Stats)
	if k.ChannelsLast {
		k.runLast()
		return
	}
	x, _, y := stage(s.loops().Run(), k.X, device.Buffer{}, k.Y)
	inParallel(pieces.n, pieces.size, func(w *workspace, lo, hi int) {
		loops, weight, bias := s.loops(), w.parameter(k.Weight, s.Channels, 1), w.parameter(k.Bias, s.Channels, 0)
		s.eachRun(w, lo, hi, func(r groupRun) {
			x := x.input(w, r.values)
			loops.Stats = stats[2*r.groups.lo : 2*r.groups.hi]
			k.statistics(w, loops.Stats, x)
			y.write(w, r.values, func(y cpu.Values) { loops.Normalize(y, x, r.channels.of(weight), r.channels.of(bias)) })
		})
	})
}
