package compute

import (
	"sync"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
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

// cutShares cuts outputs into shares for filters of so many values, by shapes alone. They come in pairs where they can.
func cutShares(outputs box, values int) bands {
	shares := max(min(mostShares, shareFloats/values, outputs.pixels()/sharePixels)&^1, 1)
	into := func(s span, pieces int) cut { return evenCut(s.len(), ceilDiv(s.len(), pieces), 1) }
	samples := into(outputs.n, shares)
	rows := into(outputs.y, shares/max(samples.count(), 1))
	rows.size = roundUp(rows.size, 2) // for Winograd's squares
	return bands{outputs, samples, rows, uncut(outputs.x.len())}
}

func (f filterGrad) run(dw device.Buffer) {
	shares, n := cutShares(f.dy.bounds(), dw.Len()), dw.Len()
	ins, outs, block := f.method(shares.count())
	switch shares.count() {
	case 0:
		Fill{dw, 0}.Run()
	case 1:
		eachBlock(uncut(1), ins, outs, func(w *workspace, _, ins, outs span) { block(w, f.filters(dw), shares.whole.of(outs), ins) })
	default:
		sums := shareSums.Get().(*[shareFloats]float32)
		defer shareSums.Put(sums)
		eachBlock(cut{shares.count(), 1}, ins, outs, func(w *workspace, i, ins, outs span) {
			block(w, f.filters(device.Floats(sums[i.lo*n:i.hi*n])), shares.piece(i.lo).of(outs), ins)
		})
		for i := 1; i < shares.count(); i++ {
			cpu.Add(sums[:n], sums[:n], sums[i*n:][:n])
		}
		narrow(dw, sums[:n])
	}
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
				sum, _ := cpu.Moments(w.input(g.buffer.Slice(from, from+plane)), 0)
				total += sum
				w.rewind(start)
			}
			sums[c-lo] = float32(total)
		}
		narrow(dst.Slice(lo, hi), sums)
	})
}
