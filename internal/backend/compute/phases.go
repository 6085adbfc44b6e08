package compute

import "github.com/zeroshard/zeroshard/internal/backend/cpu"

// byPhases sets dx to the gradient of a convolution's input.
//
// Along either axis, padded input Stride*q + r meets tap Stride*t + r in output q - t. So the inputs of one
// remainder r, a phase, are a convolution of dy at stride 1 by those taps: each pixel of dx is summed in one
// place, and no product is spent on the gaps of a stride.
func (s ConvShape) byPhases(dx, dy, filters grid) {
	// An image's few colours would leave most of a tile's columns idle, so there one phase takes every remainder.
	merged := 1
	if s.InChannels*s.Stride*s.Stride <= cpu.TileCols {
		merged = s.Stride
	}
	blocks := dx.bounds().cutPixels(blockRows * s.Stride * s.Stride)
	blocks.y.size = roundUp(blocks.y.size, s.Stride)
	depth := evenCut(s.OutChannels, blockDepth/(ceilDiv(s.KernelH, s.Stride)*ceilDiv(s.KernelW, s.Stride)), 1)

	blocks.each(max(blockCols/s.Stride, 2*cpu.TileCols), func(w *workspace, b box) {
		y, x := phases{b.y.shift(s.Padding), s.KernelH, s.Stride, merged}, phases{b.x.shift(s.Padding), s.KernelW, s.Stride, merged}
		outputs := box{n: b.n, y: y.outputs(), x: x.outputs()}
		taps := func(outs span) box { return box{outs, b.c, y.filter(), x.filter()} }
		// One product holds the sums of every pair of phases, each in whole tiles of its own.
		pixels := b.n.len() * y.length() * x.length()
		slot := roundUp(pixels, cpu.TileRows)
		sums := w.newProduct(y.count()*x.count()*slot, b.c.len()*merged*merged, nil)
		for outs := range w.pieces(depth) {
			grads, weights, next := w.compact(dy, outputs.of(outs)), w.read(filters, taps(outs)), outs.next(s.OutChannels)
			ahead := w.upcoming(w.addresses(filters, taps(next)), w.addresses(dy, outputs.of(next)), dx, b)
			for i := range w.pieces(cut{y.count() * x.count(), 1}) {
				py, px, part := y.phase(i.lo/x.count()), x.phase(i.lo%x.count()), sums.part(i.lo*slot, pixels).all()
				w.run(cpu.Product{Dst: part, Src: part, A: w.phasePatches(grads, py, px), B: w.pack(w.phaseTaps(weights, py, px)), Ahead: ahead})
				ahead = nil // the first phase has the most taps, and so the most time
			}
		}

		line := x.length() * sums.pitch
		places := w.combine(axis{b.n.len(), y.length() * line},
			y.places(w, x.count()*slot*sums.pitch, line, merged), x.places(w, slot*sums.pitch, sums.pitch, 1))
		out := w.open(dx, b)
		cpu.Copy(w.pixels(out), cpu.Matrix{Data: sums.sums, Rows: places, Cols: w.offsets(0, axis{b.c.len(), merged * merged})})
		dx.flush(out)
	})
}

// phases divides some inputs along one axis by their remainders.
type phases struct {
	inputs       span // counted from the start of the padding
	size, stride int  // the filter's
	merged       int  // the remainders in a phase: 1 or stride
}

func (p phases) count() int { return p.stride / p.merged }

// length returns how many values of q are computed in each phase: as many as the longest needs.
func (p phases) length() int {
	return ceilDiv(roundUp(p.inputs.hi, p.merged)-p.inputs.lo/p.merged*p.merged, p.stride)
}

// outputs returns the outputs that any phase reads, padding among them.
func (p phases) outputs() span {
	first := p.phase(0)
	return span{p.inputs.lo/p.stride - first.taps + 1, first.q.hi}
}

// filter returns the taps that any phase reads, padding among them.
func (p phases) filter() span { return span{0, roundUp(p.size, p.merged)} }

// places returns the offset of each input's sum, given the distances between phases, values of q, and
// merged remainders.
func (p phases) places(w *workspace, perPhase, perQ, perRemainder int) []int {
	table := w.ints.take(p.inputs.len())
	for r := range p.stride {
		first := p.phase(r / p.merged).q.lo
		for q := ceilDiv(p.inputs.lo-r, p.stride); q*p.stride+r < p.inputs.hi; q++ {
			table[q*p.stride+r-p.inputs.lo] = r/p.merged*perPhase + (q-first)*perQ + r%p.merged*perRemainder
		}
	}
	return table
}

// A phase is the inputs stride*q + r for some q and r, with the number of values that t takes.
type phase struct {
	q, r         span
	taps, stride int
}

func (p phases) phase(i int) phase {
	r := span{i * p.merged, (i + 1) * p.merged}
	q := ceilDiv(p.inputs.lo-(r.hi-1), p.stride)
	return phase{span{q, q + p.length()}, r, ceilDiv(p.size-r.lo, p.stride), p.stride}
}

// phasePatches returns dy as a matrix with a row for each (sample, q), and a column for each (channel, t).
func (w *workspace) phasePatches(dy view, y, x phase) cpu.Matrix {
	reach := (y.taps-1)*dy.row + (x.taps-1)*dy.pixel // t counts backwards, and no offset may be negative
	return cpu.Matrix{
		Data: dy.data,
		Rows: w.offsets(dy.at(dy.n.lo, dy.c.lo, y.q.lo, x.q.lo)-reach,
			axis{dy.n.len(), dy.sample}, axis{y.q.len(), dy.row}, axis{x.q.len(), dy.pixel}),
		Cols: w.offsets(reach, axis{dy.c.len(), dy.plane}, axis{y.taps, -dy.row}, axis{x.taps, -dy.pixel}),
	}
}

// phaseTaps returns filters as a matrix with a row for each (filter, t), and a column for each (channel, r).
func (w *workspace) phaseTaps(filters view, y, x phase) cpu.Matrix {
	return cpu.Matrix{
		Data: filters.data,
		Rows: w.offsets(y.r.lo*filters.row+x.r.lo,
			axis{filters.n.len(), filters.sample}, axis{y.taps, y.stride * filters.row}, axis{x.taps, x.stride}),
		Cols: w.offsets(0, axis{filters.c.len(), filters.plane}, axis{y.r.len(), filters.row}, axis{x.r.len(), 1}),
	}
}
