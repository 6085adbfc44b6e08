package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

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
