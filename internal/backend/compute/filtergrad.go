package compute

import "github.com/zeroshard/zeroshard/internal/backend/cpu"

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
