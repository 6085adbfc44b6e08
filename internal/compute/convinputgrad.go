package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// ConvInputGrad sets DX to the gradient of a convolution's input.
//
// Along either axis, padded input Stride*q + r meets tap Stride*t + r in output q - t. So the inputs of one
// remainder r, a phase, are a convolution of DY at stride 1 by those taps: each pixel of DX is summed in one
// place, and no product is spent on the gaps of a stride.
type ConvInputGrad struct {
	DX, DY, W device.Buffer
	Shape     ConvShape
}

// Run implements driver.Kernel.
func (k ConvInputGrad) Run() {
	s := k.Shape
	dx, dy, filters := s.inputs(k.DX), s.outputs(k.DY), s.filters(k.W)
	switch {
	case s.pointwise():
		MatMul{C: k.DX, A: k.DY, B: k.W, M: s.Batch * s.Height * s.Width, N: s.InChannels, K: s.OutChannels}.Run()
	case s.winograd():
		winogradConv{y: dx, x: dy, filters: filters, padding: 2 - s.Padding, backward: true}.run()
	default:
		s.byPhases(dx, dy, filters)
	}
}

func (s ConvShape) byPhases(dx, dy, filters grid) {
	// An image's few colours would leave most of a tile's columns idle, so there one phase takes every remainder.
	merged := 1
	if s.InChannels*s.Stride*s.Stride <= kernel.TileCols {
		merged = s.Stride
	}
	samples, rows := dx.bounds().cutPixels(blockRows * s.Stride * s.Stride)
	rows.size = roundUp(rows.size, s.Stride)
	depth := evenCut(s.OutChannels, blockDepth/(ceilDiv(s.KernelH, s.Stride)*ceilDiv(s.KernelW, s.Stride)), 1)

	eachBlock(samples, rows, cutCols(s.InChannels, blockCols/s.Stride), func(w *workspace, samples, rows, ins span) {
		y := phases{span{rows.lo + s.Padding, rows.hi + s.Padding}, s.KernelH, s.Stride, merged}
		x := phases{span{s.Padding, s.Width + s.Padding}, s.KernelW, s.Stride, merged}
		result := box{samples, ins, rows, span{0, s.Width}}
		// One product holds the sums of every pair of phases, each in whole tiles of its own.
		pixels := samples.len() * y.length() * x.length()
		slot := roundUp(pixels, kernel.TileRows)
		sums := w.newProduct(y.count()*x.count()*slot, ins.len()*merged*merged, nil)
		for outs := range w.pieces(depth) {
			grads := w.compact(dy, box{samples, outs, y.outputs(), x.outputs()})
			weights := w.read(filters, box{outs, ins, y.filter(), x.filter()})
			ahead := w.addresses(dx, result)
			if next := outs.next(s.OutChannels); next.len() > 0 {
				ahead = w.join(w.addresses(dy, box{samples, next, y.outputs(), x.outputs()}), w.addresses(filters, box{next, ins, y.filter(), x.filter()}))
			}
			for i := range w.pieces(cut{y.count() * x.count(), 1}) {
				py, px, part := y.phase(i.lo/x.count()), x.phase(i.lo%x.count()), sums.part(i.lo*slot, pixels).all()
				w.run(kernel.Product{Dst: part, Src: part, A: w.phasePatches(grads, py, px), B: w.pack(w.phaseTaps(weights, py, px)), Ahead: ahead})
				ahead = nil
			}
		}

		line := x.length() * sums.pitch
		places := w.combine(axis{samples.len(), y.length() * line},
			y.places(w, x.count()*slot*sums.pitch, line, merged), x.places(w, slot*sums.pitch, sums.pitch, 1))
		out := w.open(dx, result)
		kernel.Copy(w.pixels(out), kernel.Matrix{Data: sums.sums, Rows: places, Cols: w.offsets(0, axis{ins.len(), merged * merged})})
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
func (w *workspace) phasePatches(dy view, y, x phase) kernel.Matrix {
	reach := (y.taps-1)*dy.row + (x.taps-1)*dy.pixel // t counts backwards, and no offset may be negative
	return kernel.Matrix{
		Data: dy.data,
		Rows: w.offsets(dy.at(dy.n.lo, dy.c.lo, y.q.lo, x.q.lo)-reach,
			axis{dy.n.len(), dy.sample}, axis{y.q.len(), dy.row}, axis{x.q.len(), dy.pixel}),
		Cols: w.offsets(reach, axis{dy.c.len(), dy.plane}, axis{y.taps, -dy.row}, axis{x.taps, -dy.pixel}),
	}
}

// phaseTaps returns filters as a matrix with a row for each (filter, t), and a column for each (channel, r).
func (w *workspace) phaseTaps(filters view, y, x phase) kernel.Matrix {
	return kernel.Matrix{
		Data: filters.data,
		Rows: w.offsets(y.r.lo*filters.row+x.r.lo,
			axis{filters.n.len(), filters.sample}, axis{y.taps, y.stride * filters.row}, axis{x.taps, x.stride}),
		Cols: w.offsets(0, axis{filters.c.len(), filters.plane}, axis{y.r.len(), filters.row}, axis{x.r.len(), 1}),
	}
}
