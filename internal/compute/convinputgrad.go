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

// A phase is the inputs, along one axis, whose remainders are the next few from r.
type phase struct {
	r, remainders int
	q             span
	taps          int
}

// phase returns the phase from remainder r of some inputs, under a filter of the given size.
func (s ConvShape) phase(r, remainders int, inputs span, size int) phase {
	q := span{(inputs.lo + s.Padding - r - remainders + s.Stride) / s.Stride, ceilDiv(inputs.hi+s.Padding-r, s.Stride)}
	return phase{r, remainders, q, ceilDiv(size-r, s.Stride)}
}

// Run implements driver.Kernel.
func (k ConvInputGrad) Run() {
	s := k.Shape
	g := inputGrad{s, s.inputs(k.DX), s.outputs(k.DY), s.filters(k.W), 1}
	if s.InChannels*s.Stride*s.Stride <= kernel.TileCols {
		g.remainders = s.Stride
	}
	samples, rows := g.dx.cutPixels(blockRows * s.Stride * g.remainders)
	eachBlock(samples, rows, cutCols(s.InChannels), g.block)
}

type inputGrad struct {
	ConvShape
	dx, dy, weights grid

	// remainders is how many make one phase. It is 1, unless there are so few channels, as in an image's
	// colours, that a tile has columns for every remainder of each.
	remainders int
}

// A phasePair is a phase of the rows and a phase of the columns, with the sums of the pixels that they share.
type phasePair struct {
	y, x phase
	product
}

func (g *inputGrad) block(w *workspace, samples, rows, ins span) {
	cols := span{0, g.Width}
	pairs := make([]phasePair, 0, 4)
	for ry := 0; ry < g.Stride; ry += g.remainders {
		for rx := 0; rx < g.Stride; rx += g.remainders {
			y, x := g.phase(ry, g.remainders, rows, g.KernelH), g.phase(rx, g.remainders, cols, g.KernelW)
			sums := w.newProduct(samples.len()*y.q.len()*x.q.len(), ins.len()*g.remainders*g.remainders, nil)
			pairs = append(pairs, phasePair{y, x, sums})
		}
	}

	taps := ceilDiv(g.KernelH, g.Stride) * ceilDiv(g.KernelW, g.Stride)
	for outs := range w.pieces(evenCut(g.OutChannels, blockDepth/taps, 1)) {
		dy := w.stage(g.dy, box{samples, outs, g.reached(rows, g.KernelH), g.reached(cols, g.KernelW)})
		weights := w.read(g.weights, box{outs, ins, span{0, roundUp(g.KernelH, g.remainders)}, span{0, roundUp(g.KernelW, g.remainders)}})
		for _, p := range pairs {
			w.multiply(p.product, p.patches(w, dy), p.taps(w, weights, g.Stride))
		}
	}

	dx := w.blank(box{samples, ins, g.covered(rows), g.covered(cols)})
	for _, p := range pairs {
		kernel.Copy(p.pixels(w, dx, g.Stride, g.Padding), w.result(p.product))
	}
	w.write(g.dx, dx)
}

// reached returns the outputs, padding among them, that some inputs contribute to.
func (g *inputGrad) reached(inputs span, size int) span {
	all := g.phase(0, g.Stride, inputs, size)
	return span{all.q.lo - all.taps + 1, all.q.hi}
}

// covered returns the inputs, padding among them, that are computed along with the given ones.
func (g *inputGrad) covered(inputs span) span {
	lo, hi := inputs.lo+g.Padding, inputs.hi+g.Padding
	return span{lo - lo%g.remainders - g.Padding, roundUp(hi, g.remainders) - g.Padding}
}

// patches has a row for each (sample, q), and a column for each (output channel, t).
func (p phasePair) patches(w *workspace, dy view) kernel.Matrix {
	last := (p.y.taps-1)*dy.row + p.x.taps - 1
	first := dy.at(dy.n.lo, dy.c.lo, p.y.q.lo, p.x.q.lo) - last
	return kernel.Matrix{
		Data: dy.data,
		Rows: w.offsets(first, axis{dy.n.len(), dy.sample}, axis{p.y.q.len(), dy.row}, axis{p.x.q.len(), 1}),
		Cols: w.offsets(last, axis{dy.c.len(), dy.plane}, axis{p.y.taps, -dy.row}, axis{p.x.taps, -1}),
	}
}

// taps has a row for each (output channel, t), and a column for each (input channel, r).
func (p phasePair) taps(w *workspace, weights view, stride int) kernel.Matrix {
	return kernel.Matrix{
		Data: weights.data,
		Rows: w.offsets(p.y.r*weights.row+p.x.r,
			axis{weights.n.len(), weights.sample}, axis{p.y.taps, stride * weights.row}, axis{p.x.taps, stride}),
		Cols: p.channels(w, weights),
	}
}

// pixels has a row for each (sample, q), and a column for each (input channel, r).
func (p phasePair) pixels(w *workspace, dx view, stride, padding int) kernel.Matrix {
	first := dx.at(dx.n.lo, dx.c.lo, p.y.q.lo*stride+p.y.r-padding, p.x.q.lo*stride+p.x.r-padding)
	return kernel.Matrix{
		Data: dx.data,
		Rows: w.offsets(first, axis{dx.n.len(), dx.sample}, axis{p.y.q.len(), stride * dx.row}, axis{p.x.q.len(), stride}),
		Cols: p.channels(w, dx),
	}
}

func (p phasePair) channels(w *workspace, v view) []int {
	return w.offsets(0, axis{v.c.len(), v.plane}, axis{p.y.remainders, v.row}, axis{p.x.remainders, 1})
}
