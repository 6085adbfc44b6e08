package compute

import (
	"sync"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// ConvWeightGrad sets DW and DBias, whichever are present, to the gradients of a convolution's parameters.
// X is read only for DW.
type ConvWeightGrad struct {
	DW, DBias, X, DY device.Buffer
	Shape            ConvShape
}

// Run implements driver.Kernel.
func (k ConvWeightGrad) Run() {
	s, dy := k.Shape, k.Shape.outputs(k.DY)
	if k.DW.Size() > 0 {
		filterGrad{s, s.inputs(k.X), dy}.run(k.DW)
	}
	if k.DBias.Size() > 0 {
		sumChannels(k.DBias, dy)
	}
}

// Few filters make too few blocks for the threads, however many the pixels. Then the pixels are dealt into shares,
// whose sums are added up at the end.
const (
	mostShares  = 8
	sharePixels = 1536      // at least
	shareFloats = 128 << 10 // the sums of all shares, at most
)

var shareSums = sync.Pool{New: func() any { return new([shareFloats]float32) }}

// cutShares cuts outputs into shares for filters of so many values, by shapes alone.
func cutShares(dy grid, values int) (samples, rows cut) {
	shares := max(min(mostShares, shareFloats/values, dy.samples*dy.height*dy.width/sharePixels)&^1, 1)
	samples = evenCut(dy.samples, ceilDiv(dy.samples, shares), 1)
	return samples, evenCut(dy.height, ceilDiv(dy.height, shares/max(samples.count(), 1)), 2)
}

func (f filterGrad) run(dw device.Buffer) {
	ins, outs, block := f.method()
	samples, rows := cutShares(f.dy, dw.Len())
	shares, n := samples.count()*rows.count(), dw.Len()
	if shares <= 1 {
		eachBlock(uncut(1), ins, outs, func(w *workspace, _, ins, outs span) { block(w, f.filters(dw), f.dy.bounds(), ins, outs) })
		return
	}
	sums := shareSums.Get().(*[shareFloats]float32)
	defer shareSums.Put(sums)
	eachBlock(cut{shares, 1}, ins, outs, func(w *workspace, i, ins, outs span) {
		share := f.dy.bounds()
		share.n, share.y = samples.piece(i.lo/rows.count()), rows.piece(i.lo%rows.count())
		block(w, f.filters(device.Floats(sums[i.lo*n:i.hi*n])), share, ins, outs)
	})
	total := sums[:n]
	for i := 1; i < shares; i++ {
		kernel.Add(total, total, sums[i*n:][:n])
	}
	narrow(dw, total)
}

// sumChannels sets dst to the sum of each channel of g.
func sumChannels(dst device.Buffer, g grid) {
	checkLen(g.channels, dst)
	plane := g.height * g.width
	if g.channelsLast {
		SumRows{Dst: dst, Src: g.buffer, Rows: g.samples * plane, Cols: g.channels}.Run()
		return
	}
	inParallel(g.channels, ceilDiv(streamPiece, max(g.samples*plane, 1)), func(w *workspace, lo, hi int) {
		sums := w.floats.take(hi - lo)
		start := w.checkpoint()
		for c := lo; c < hi; c++ {
			var total float64
			for n := range g.samples {
				from := (n*g.channels + c) * plane
				sum, _ := kernel.Moments(w.input(g.buffer.Slice(from, from+plane)), 0)
				total += sum
				w.rewind(start)
			}
			sums[c-lo] = float32(total)
		}
		narrow(dst.Slice(lo, hi), sums)
	})
}
