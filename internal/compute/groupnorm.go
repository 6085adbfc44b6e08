package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// GroupNormShape describes values laid out as [Batch, Channels, Spatial], normalised in Groups of channels.
type GroupNormShape struct{ Batch, Channels, Spatial, Groups int }

// groupSize returns the number of values in a group.
func (s GroupNormShape) groupSize() int { return s.Channels / s.Groups * s.Spatial }

// cut divides the groups of all samples among threads. There are few pieces, since each has its own sums of
// the parameters' gradients.
func (s GroupNormShape) cut() cut {
	const mostPieces, leastValues = 32, 32 << 10
	groups := s.Batch * s.Groups
	return evenCut(groups, max(ceilDiv(groups, mostPieces), ceilDiv(leastValues, max(s.groupSize(), 1))), 1)
}

// eachGroup calls body on a run of groups, giving each one's index, its channels, and its place in the run.
func (s GroupNormShape) eachGroup(groups span, body func(group int, channels, values span)) {
	size, width := s.groupSize(), s.Channels/s.Groups
	c := groups.lo % s.Groups * width
	for i := range groups.len() {
		body(groups.lo+i, span{c, c + width}, span{i * size, (i + 1) * size})
		if c += width; c == s.Channels {
			c = 0
		}
	}
}

// eachRun cuts groups lo to hi into runs of about shortRun values, so that small groups share the cost of a cast.
// It gives body each run's groups and values.
func (s GroupNormShape) eachRun(w *workspace, lo, hi int, body func(groups, values span)) {
	size := s.groupSize()
	for run := range w.pieces(cut{hi - lo, ceilDiv(shortRun, max(size, 1))}) {
		groups := span{lo + run.lo, lo + run.hi}
		body(groups, span{groups.lo * size, groups.hi * size})
	}
}

// GroupNorm normalises X into Y, with Weight and Bias if they are present.
// Stats, float32 [Batch,Groups,2], receives each group's mean and reciprocal standard deviation.
// With Uncentered the mean is taken to be zero, so that values are divided by their root mean square.
type GroupNorm struct {
	Y, Stats, X, Weight, Bias device.Buffer
	Shape                     GroupNormShape
	Eps                       float32
	Uncentered                bool
}

// Run implements driver.Kernel.
func (k GroupNorm) Run() {
	s, stats, pieces := k.Shape, floats(k.Stats), k.Shape.cut()
	checkLen(s.Batch*s.Channels*s.Spatial, k.Y, k.X)
	checkLen(2*pieces.n, k.Stats)
	inParallel(pieces.n, pieces.size, func(w *workspace, lo, hi int) {
		weight, bias := w.parameter(k.Weight, s.Channels, 1), w.parameter(k.Bias, s.Channels, 0)
		s.eachRun(w, lo, hi, func(groups, run span) {
			out := k.Y.Slice(run.lo, run.hi)
			y, x := w.output(out), w.input(k.X.Slice(run.lo, run.hi))
			// A loop of their own lets the processor overlap the groups' square roots and divisions.
			s.eachGroup(groups, func(i int, _, values span) {
				stats[2*i], stats[2*i+1] = k.statistics(values.of(x))
			})
			s.eachGroup(groups, func(i int, channels, values span) {
				group := kernel.Group{Spatial: s.Spatial, Mean: stats[2*i], InvStd: stats[2*i+1]}
				group.Normalize(values.of(y), values.of(x), channels.of(weight), channels.of(bias))
			})
			commit(out, y)
		})
	})
}

// statistics returns the mean of x, and the reciprocal of its standard deviation.
//
// Moments about a point far from the mean lose the variance to cancellation. The first value is usually near
// enough, and is exact for a constant group; where it is not, they are taken again about the mean.
func (k GroupNorm) statistics(x []float32) (mean, invStd float32) {
	if len(x) == 0 {
		return 0, 0
	}
	const nearEnough = 2 // standard deviations
	perValue := 1 / float64(len(x))
	invert := func(variance float64) float32 { return float32(1 / math.Sqrt(max(variance, 0)+float64(k.Eps))) }
	if k.Uncentered {
		_, squares := kernel.Moments(x, 0)
		return 0, invert(squares * perValue)
	}
	about := func(center float32) (shift, variance float64) {
		sum, squares := kernel.Moments(x, center)
		shift = sum * perValue
		return shift, squares*perValue - shift*shift
	}
	center := x[0]
	shift, variance := about(center)
	if shift*shift > nearEnough*nearEnough*variance {
		center += float32(shift)
		shift, variance = about(center)
	}
	return center + float32(shift), invert(variance)
}

// GroupNormGrad sets DX, DWeight and DBias, whichever are present, to the gradients of a GroupNorm.
type GroupNormGrad struct {
	DX, DWeight, DBias, DY, X, Stats, Weight device.Buffer
	Shape                                    GroupNormShape
	Uncentered                               bool
}

// Run implements driver.Kernel.
func (k GroupNormGrad) Run() {
	s, pieces := k.Shape, k.Shape.cut()
	checkLen(s.Batch*s.Channels*s.Spatial, k.DY, k.X)
	checkLen(2*pieces.n, k.Stats)
	checkOptionalLen(k.X.Len(), k.DX)
	checkOptionalLen(s.Channels, k.DWeight, k.DBias)

	shared := newWorkspace()
	defer shared.release()
	// Each piece has a row of sums: those of DWeight, then those of DBias.
	width := 2 * s.Channels
	sums := shared.zeros(max(pieces.count(), 1) * width)
	inParallel(pieces.n, pieces.size, func(w *workspace, lo, hi int) {
		row := sums[lo/pieces.size*width:][:width]
		k.piece(w, lo, hi, row[:s.Channels], row[s.Channels:])
	})
	total := addRows(sums, width)
	narrow(k.DWeight, total[:s.Channels])
	narrow(k.DBias, total[s.Channels:])
}

func (k GroupNormGrad) piece(w *workspace, lo, hi int, dweight, dbias []float32) {
	s, stats := k.Shape, floats(k.Stats)
	weight, size := w.parameter(k.Weight, s.Channels, 1), float32(s.groupSize())
	s.eachRun(w, lo, hi, func(groups, run span) {
		out := section(k.DX, run.lo, run.hi)
		dx, dy, x := w.output(out), w.input(k.DY.Slice(run.lo, run.hi)), w.input(k.X.Slice(run.lo, run.hi))
		s.eachGroup(groups, func(i int, channels, values span) {
			group := kernel.Group{Spatial: s.Spatial, Mean: stats[2*i], InvStd: stats[2*i+1]}
			dot, sum := group.GradSums(channels.of(dweight), channels.of(dbias), values.of(dy), values.of(x), channels.of(weight))
			if k.Uncentered {
				sum = 0 // what would flow through the mean
			}
			if len(dx) > 0 {
				group.InputGrad(values.of(dx), values.of(dy), values.of(x), channels.of(weight), dot/size, sum/size)
			}
		})
		commit(out, dx)
	})
}
