package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// GroupNormShape describes values laid out as [Batch, Channels, Spatial], normalised in Groups of channels.
type GroupNormShape struct{ Batch, Channels, Spatial, Groups int }

// groupSize returns the number of values in a group.
func (s GroupNormShape) groupSize() int { return s.Channels / s.Groups * s.Spatial }

// cut divides the groups of all samples among threads.
func (s GroupNormShape) cut() cut { return fewPieces(s.Batch*s.Groups, s.groupSize()) }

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

// statistics sets the stats of the groups in x.
//
// Moments about a point far from the mean lose the variance to cancellation. The first value is usually near
// enough, and is exact for a constant group; where it is not, they are taken again about the mean.
func (k *GroupNorm) statistics(w *workspace, stats []float32, x cpu.Values) {
	groups := len(stats) / 2
	size := x.Len() / groups
	if size == 0 {
		clear(stats)
		return
	}
	scratch, perValue := w.zeros(3*groups), 1/float64(size)
	centers, sums, squares := scratch[:groups], scratch[groups:2*groups], scratch[2*groups:]
	if !k.Uncentered {
		for g := range centers {
			centers[g] = x.At(g * size)
		}
	}
	groupMoments(sums, squares, centers, x, size)
	for g := range groups {
		shift, second := float64(sums[g])*perValue, float64(squares[g])*perValue
		if k.Uncentered {
			shift = 0
		}
		if tooFar(shift, second-shift*shift) {
			centers[g], sums[g], squares[g] = centers[g]+float32(shift), 0, 0
			groupMoments(sums[g:g+1], squares[g:g+1], centers[g:g+1], x.Slice(g*size, (g+1)*size), size)
			shift, second = float64(sums[g])*perValue, float64(squares[g])*perValue
		}
		stats[2*g], stats[2*g+1] = centers[g]+float32(shift), invStdOf(float32(second-shift*shift), k.Eps)
	}
}

// groupMoments sets the zeros in sums and squares to each group's moments about its center. A long group, which is
// alone in its run, is summed in blocks, and those in float64.
func groupMoments(sums, squares, centers []float32, x cpu.Values, size int) {
	const longest = 2 * shortRun
	loops := cpu.Channels{Rows: 1, Spatial: size, Mean: centers}
	if size <= longest {
		loops.Moments(sums, squares, x)
		return
	}
	var first, second float64
	for i, blocks := 0, ceilDiv(size, longest); i < blocks; i++ {
		block := span{i * size / blocks, (i + 1) * size / blocks} // so that none is short
		loops.Spatial, sums[0], squares[0] = block.len(), 0, 0
		loops.Moments(sums, squares, x.Slice(block.lo, block.hi))
		first, second = first+float64(sums[0]), second+float64(squares[0])
	}
	sums[0], squares[0] = float32(first), float32(second)
}

// invStdOf returns the reciprocal of a standard deviation.
func invStdOf(variance, eps float32) float32 {
	if variance < 0 { // by rounding
		variance = 0
	}
	return 1 / float32(math.Sqrt(float64(variance+eps)))
}

// GroupNormGrad sets DX, DWeight and DBias, whichever are present, to the gradients of a GroupNorm.
type GroupNormGrad struct {
	DX, DWeight, DBias, DY, X, Stats, Weight device.Buffer
	Shape                                    GroupNormShape
	Uncentered, ChannelsLast                 bool
}

// Run implements driver.Kernel.
func (k GroupNormGrad) Run() {
	s := k.Shape
	checkLen(s.Batch*s.Channels*s.Spatial, k.DY, k.X)
	checkLen(2*s.Batch*s.Groups, k.Stats)
	checkOptionalLen(k.X.Len(), k.DX)
	checkOptionalLen(s.Channels, k.DWeight, k.DBias)

	pieces, piece := s.cut(), k.groups
	if k.ChannelsLast {
		pieces, piece = s.samples().cut, k.samples
	}
	shared := newWorkspace()
	defer shared.release()
	// Each piece has a row of sums: those of DWeight, then those of DBias, and none for one that is absent.
	split := k.DWeight.Len()
	width := split + k.DBias.Len()
	sums := shared.zeros(max(pieces.count(), 1) * width)
	inParallel(pieces.n, pieces.size, func(w *workspace, lo, hi int) {
		row := sums[lo/pieces.size*width:][:width]
		piece(w, lo, hi, row[:split], row[split:])
	})
	total := addRows(sums, width)
	narrow(k.DWeight, total[:split])
	narrow(k.DBias, total[split:])
}

// groups writes the input's gradient for groups lo to hi, and adds their part of the parameters' that are not empty.
func (k GroupNormGrad) groups(w *workspace, lo, hi int, dweight, dbias []float32) {
	s, stats, loops := k.Shape, floats(k.Stats), k.Shape.loops()
	weight, size := w.parameter(k.Weight, s.Channels, 1), float32(s.groupSize())
	x, dy, dx := stage(loops.Run(), k.X, k.DY, k.DX)
	s.eachRun(w, lo, hi, func(r groupRun) {
		loops.Stats = stats[2*r.groups.lo : 2*r.groups.hi]
		dy, x, means := dy.input(w, r.values), x.input(w, r.values), w.floats.take(len(loops.Stats))
		loops.GradSums(means, r.channels.within(len(dweight)).of(dweight), r.channels.within(len(dbias)).of(dbias), dy, x, r.channels.of(weight))
		if k.DX.Size() == 0 {
			return
		}
		for i := 0; i < len(means); i += 2 {
			means[i], means[i+1] = means[i]/size, means[i+1]/size
			if k.Uncentered {
				means[i+1] = 0 // what would flow through the mean
			}
		}
		dx.write(w, r.values, func(dx cpu.Values) { loops.InputGrad(dx, dy, x, r.channels.of(weight), means) })
	})
}
