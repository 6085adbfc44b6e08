package compute

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// Winograd's method (see [cpu.Transform]) turns a 3x3 convolution into 16 matrix products, with a row for each
// 2x2 square of outputs. Its blocks have about so many squares, columns and terms.
const (
	winogradSquares = 108
	winogradCols    = 128
	winogradDepth   = 64
)

// A winogradConv sets y to the convolution of x by 3x3 filters, plus a bias if that is present.
type winogradConv struct {
	y, x, filters grid
	bias          device.Buffer
	padding       int
	// backward takes the filters transposed and turned half round, as the gradient of an input does.
	backward bool
}

func (k winogradConv) run() {
	k.y.bounds().wholeSquares().cutSquares().each(winogradCols, func(w *workspace, b box) {
		sums := w.newSquareSums(b.pixels()/4, b.c.len(), w.input(section(k.bias, b.c.lo, b.c.hi)))
		for ins := range w.pieces(evenCut(k.x.channels, winogradDepth, cpu.TileCols)) {
			right, left, next := k.stackTaps(w, ins, b.c), w.stackInputs(k.x, b.inputs(ins, k.padding)), ins.next(k.x.channels)
			ahead := w.upcoming(w.addresses(k.filters, k.taps(next, b.c)), w.addresses(k.x, b.inputs(next, k.padding)), k.y, b)
			sums.add(w, left, w.result(left.layer(0)), right, ahead)
		}
		out := w.blankPixels(b)
		cpu.ToOutputs.Apply(w.squaresOf(out, 2, false), sums.all(w))
		w.write(k.y, out.part(k.y.clip(b)))
	})
}

// taps returns the box of the filters that takes some channels of x to some of y.
func (k winogradConv) taps(ins, outs span) box {
	if k.backward {
		ins, outs = outs, ins
	}
	return k.filters.taps(outs, ins)
}

// stackTaps lends some filters, transformed and packed. It takes a panel at a time, whose taps stay in the cache.
func (k winogradConv) stackTaps(w *workspace, ins, outs span) stack {
	s := w.blankStack(ins.len(), outs.len())
	for panel := range w.blocks(outs, cpu.TileCols) {
		filters := w.read(k.filters, k.taps(ins, panel))
		if k.backward {
			filters.n, filters.sample, filters.c, filters.plane = filters.c, filters.plane, filters.n, filters.sample
		}
		taps := w.packedTaps(w.pack(w.taps(filters)), ins.len())
		if k.backward {
			slices.Reverse(taps.Cols)
		}
		cpu.FromTaps.Apply(w.runs(s.data[(panel.lo-outs.lo)*ins.len():], ins.len(), cpu.TileCols, s.apart), taps)
	}
	return s
}

const squareTaps = 9

// packedTaps returns so many channels of a packed panel of filters, for a transform.
func (w *workspace) packedTaps(panel []float32, channels int) cpu.Matrix {
	return cpu.Matrix{
		Data: panel,
		Rows: w.offsets(0, axis{channels, squareTaps * cpu.TileCols}),
		Cols: w.offsets(0, axis{squareTaps, cpu.TileCols}),
	}
}
