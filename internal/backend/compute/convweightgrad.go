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
		for c := lo; c < hi; c++ {
			var sum float64
			for n := range w.indices(0, g.samples) {
				from := (n*g.channels + c) * plane
				sum += total(w.input(g.buffer.Slice(from, from+plane)))
			}
			sums[c-lo] = float32(sum)
		}
		narrow(dst.Slice(lo, hi), sums)
	})
}

// A filterGrad is the gradient of a convolution's filters: the transposed patches of x times dy, whose sums run
// over pixels.
type filterGrad struct {
	ConvShape
	x, dy grid
}

// A filterBlock sets some channels of some filters in dw to their gradient from a box of dy, whose pixels are
// whole samples, or whole rows of one.
type filterBlock func(w *workspace, dw grid, share box, ins span)

// method returns the quickest way to compute a block, and how that cuts the channels and the filters of each of
// so many shares.
func (f filterGrad) method(shares int) (ins, outs cut, block filterBlock) {
	cuts := func(rows cut, least, unit, n, limit int) (cut, cut) {
		cols := evenCut(n, limit, cpu.TileCols)
		rows = rows.balanced(shares*cols.count(), least, unit)
		return rows, cols.balanced(shares*rows.count(), leastCols, cpu.TileCols)
	}
	switch taps := f.KernelH * f.KernelW; {
	case f.pointwise():
		outs, ins = cuts(evenCut(f.OutChannels, matMulRows, cpu.TileRows), leastRows, cpu.TileRows, f.InChannels, blockCols)
		return ins, outs, f.byMatMul
	case f.winograd():
		ins, outs = cuts(evenCut(f.InChannels, winogradDepth, cpu.TileCols), winogradDepth/2, cpu.TileCols, f.OutChannels, winogradCols)
		return ins, outs, f.bySquares
	default:
		ins, outs = cuts(evenCut(f.InChannels, f.patchRows()/taps, 1), ceilDiv(2*leastRows, taps), 1, f.OutChannels, blockCols)
		return ins, outs, f.byPatches
	}
}

func (f filterGrad) byMatMul(w *workspace, dw grid, share box, ins span) {
	first, pixels := (share.n.lo*f.Height+share.y.lo)*f.Width, share.pixels()
	of := func(g grid) operand {
		return newOperand(g.buffer.Slice(first*g.channels, (first+pixels)*g.channels), pixels, g.channels, false)
	}
	m := matMul{a: of(f.dy), b: of(f.x), c: newOperand(dw.buffer, f.OutChannels, f.InChannels, false), depth: pixels}
	m.a.transposed = true
	m.block(w, share.c, ins)
}

func (f filterGrad) byPatches(w *workspace, dw grid, share box, ins span) {
	p, result := w.newProduct(ins.len()*f.KernelH*f.KernelW, share.c.len(), nil), dw.taps(share.c, ins)
	share.cutPixels(blockDepth).inOrder(w, func(band, next box) {
		w.run(cpu.Product{
			Dst: p.all(), Src: p.all(), B: w.pack(w.pixels(w.read(f.dy, band))), A: f.patches(w, f.x, band, ins).T(),
			Ahead: w.upcoming(w.addresses(f.dy, next), f.patchAddresses(w, f.x, next, ins), dw, result),
		})
	})
	w.writeTaps(dw, result, p)
}

func (f filterGrad) bySquares(w *workspace, dw grid, share box, ins span) {
	sums, result := w.newSquareSums(ins.len(), share.c.len(), nil), dw.taps(share.c, ins)
	share.wholeSquares().cutSquares().inOrder(w, func(band, next box) {
		left, right := w.stackInputs(f.x, band.inputs(ins, f.Padding)), w.stackOutputs(f.dy, band)
		ahead := w.upcoming(w.addresses(f.x, next.inputs(ins, f.Padding)), w.addresses(f.dy, next), dw, result)
		sums.add(w, left, w.result(left.layer(0)).T(), right, ahead)
	})
	for outs := range w.blocks(share.c, cpu.TileCols) {
		p := w.blankProduct(ins.len()*squareTaps, cpu.TileCols)
		cpu.ToTaps.Apply(w.packedTaps(p.sums, ins.len()), w.runs(sums.data[outs.lo-share.c.lo:], ins.len(), sums.cols, sums.apart))
		w.writeTaps(dw, dw.taps(outs, ins), p)
	}
}
