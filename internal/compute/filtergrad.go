package compute

import "github.com/zeroshard/zeroshard/internal/kernel"

// A filterGrad is the gradient of a convolution's filters: the transposed patches of x times dy, whose sums run
// over pixels.
type filterGrad struct {
	ConvShape
	x, dy grid
}

// A filterBlock sets some channels of some filters in dw to their gradient from a share of the pixels: whole
// samples, or whole rows of one.
type filterBlock func(w *workspace, dw grid, share box, ins, outs span)

// method returns the quickest way to compute a block, and how that cuts the channels and the filters.
func (f filterGrad) method() (ins, outs cut, block filterBlock) {
	switch {
	case f.pointwise():
		return cutCols(f.InChannels, blockCols), evenCut(f.OutChannels, matMulRows, kernel.TileRows), f.byMatMul
	case f.winograd() && f.Batch > 0:
		return evenCut(f.InChannels, winogradDepth, kernel.TileCols), cutCols(f.OutChannels, winogradCols), f.bySquares
	default:
		return evenCut(f.InChannels, blockRows/(f.KernelH*f.KernelW), 1), cutCols(f.OutChannels, blockCols), f.byPatches
	}
}

// bands cuts a share into boxes.
func bands(share box, samples, rows cut) (count int, band func(i int) box) {
	return samples.count() * rows.count(), func(i int) box {
		b := share
		b.n, b.y = samples.piece(i/rows.count()).shift(share.n.lo), rows.piece(i%rows.count()).shift(share.y.lo)
		return b
	}
}

func (f filterGrad) byPatches(w *workspace, dw grid, share box, ins, outs span) {
	p := w.newProduct(ins.len()*f.KernelH*f.KernelW, outs.len(), nil)
	share.c = outs
	samples, rows := share.cutPixels(blockDepth)
	count, band := bands(share, samples, rows)
	result := box{outs, ins, span{0, f.KernelH}, span{0, f.KernelW}}
	for i := range w.pieces(cut{count, 1}) {
		b, ahead := band(i.lo), w.addresses(dw, result)
		if i.hi < count {
			ahead = w.join(w.addresses(f.dy, band(i.hi)), f.patchAddresses(w, f.x, band(i.hi), ins))
		}
		packed := w.pack(w.pixels(w.read(f.dy, b)))
		w.run(kernel.Product{Dst: p.all(), Src: p.all(), A: f.patches(w, f.x, b, ins).T(), B: packed, Ahead: ahead})
	}
	out := w.open(dw, result)
	kernel.Copy(w.taps(out), w.result(p))
	dw.flush(out)
}

func (f filterGrad) byMatMul(w *workspace, dw grid, share box, ins, outs span) {
	first, pixels := (share.n.lo*f.Height+share.y.lo)*f.Width, share.n.len()*share.y.len()*f.Width
	rows := func(g grid, transposed bool) operand {
		return operand{newGrid(g.buffer.Slice(first*g.channels, (first+pixels)*g.channels), 1, pixels, 1, g.channels), transposed}
	}
	m := matMul{a: rows(f.dy, true), b: rows(f.x, false), c: newOperand(dw.buffer, f.OutChannels, f.InChannels, false), depth: pixels}
	m.block(w, outs, ins)
}

// bySquares is Winograd's method.
func (f filterGrad) bySquares(w *workspace, dw grid, share box, ins, outs span) {
	const taps = 9
	sums, zeros := w.blankStack(ins.len(), outs.len()), w.zeros(outs.len())
	share.c = outs
	share = share.wholeSquares()
	samples, rows := cutSquares(share, winogradSquares)
	count, band := bands(share, samples, rows)
	result := box{outs, ins, span{0, 3}, span{0, 3}}
	for i := range w.pieces(cut{count, 1}) {
		left, right := w.stackInputs(f.x, band(i.lo).inputs(ins, f.Padding)), w.stackOutputs(f.dy, band(i.lo))
		ahead := w.addresses(dw, result)
		if i.hi < count {
			ahead = w.join(w.addresses(f.x, band(i.hi).inputs(ins, f.Padding)), w.addresses(f.dy, band(i.hi)))
		}
		a := w.result(left.layer(0)).T()
		for l := range layers {
			a.Data = left.layer(l).sums
			p := kernel.Product{Dst: sums.layer(l).all(), Src: sums.layer(l).all(), A: a, B: right.packed(l), Ahead: portion(ahead, l, layers)}
			if i.lo == 0 {
				p.Src = kernel.Rows{Data: zeros}
			}
			w.run(p)
		}
	}
	p := w.blankProduct(ins.len()*taps, outs.len())
	kernel.ToTaps.Apply(kernel.Matrix{
		Data: p.sums,
		Rows: w.offsets(0, axis{ins.len(), taps * p.pitch}, axis{outs.len() / kernel.TileCols, kernel.TileCols}),
		Cols: w.offsets(0, axis{taps, p.pitch}),
	}, w.runs(sums))
	out := w.open(dw, result)
	kernel.Copy(w.taps(out), w.result(p))
	dw.flush(out)
}
