package compute

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// Winograd's method (see [kernel.Transform]) turns a 3x3 convolution into 16 matrix products, with a row for each
// 2x2 square of outputs. Its blocks have about so many squares, columns and terms.
const (
	winogradSquares = 108
	winogradCols    = 128
	winogradDepth   = 64
)

// winograd reports whether the method pays. The batch has no say, so that no sample's result depends on the others.
func (s ConvShape) winograd() bool {
	const leastChannels, leastSide = 32, 6
	h, w := s.Out()
	return s.KernelH == 3 && s.KernelW == 3 && s.Stride == 1 && min(h, w) >= leastSide &&
		min(s.InChannels, s.OutChannels) >= leastChannels && s.InChannels%kernel.TileCols == 0 && s.OutChannels%kernel.TileCols == 0
}

// A winogradConv sets y to the convolution of x by 3x3 filters, plus a bias if that is present.
type winogradConv struct {
	y, x, filters grid
	bias          device.Buffer
	padding       int
	// backward takes the filters transposed and turned half round, as the gradient of an input does.
	backward bool
}

func (k winogradConv) run() {
	samples, rows := cutSquares(k.y.bounds(), winogradSquares)
	eachBlock(samples, rows, cutCols(k.y.channels, winogradCols), func(w *workspace, samples, rows, outs span) {
		k.block(w, box{samples, outs, rows, span{0, k.y.width}})
	})
}

func (k winogradConv) block(w *workspace, b box) {
	whole := b.wholeSquares()
	sums := w.blankStack(whole.squares(), b.c.len())
	zeros, bias := w.zeros(sums.cols), w.zeros(sums.cols)
	copy(bias, w.input(section(k.bias, b.c.lo, b.c.hi)))
	for ins := range w.pieces(evenCut(k.x.channels, winogradDepth, kernel.TileCols)) {
		right, left := k.taps(w, ins, b.c), w.stackInputs(k.x, whole.inputs(ins, k.padding))
		ahead := w.addresses(k.y, b)
		if next := ins.next(k.x.channels); next.len() > 0 {
			ahead = w.join(w.addresses(k.x, whole.inputs(next, k.padding)), w.addresses(k.filters, k.filterBox(next, b.c)))
		}
		a := w.result(left.layer(0))
		for i := range layers {
			a.Data = left.layer(i).sums
			p := kernel.Product{Dst: sums.layer(i).all(), Src: sums.layer(i).all(), A: a, B: right.packed(i), Ahead: portion(ahead, i, layers)}
			if ins.lo == 0 {
				if p.Src = (kernel.Rows{Data: zeros}); i == commonLayer {
					p.Src.Data = bias
				}
			}
			w.run(p)
		}
	}
	out := w.blankPixels(whole)
	kernel.ToOutputs.Apply(w.squaresOf(out, 2, false), w.runs(sums))
	w.write(k.y, out.part(b))
}

func (k winogradConv) filterBox(ins, outs span) box {
	if k.backward {
		ins, outs = outs, ins
	}
	return box{outs, ins, span{0, 3}, span{0, 3}}
}

// taps lends some filters, transformed and packed.
func (k winogradConv) taps(w *workspace, ins, outs span) stack {
	const taps = 9
	s := w.blankStack(ins.len(), outs.len())
	defer w.rewind(w.checkpoint())
	filters := w.read(k.filters, k.filterBox(ins, outs))
	places := w.offsets(0, axis{taps, kernel.TileCols})
	if k.backward {
		filters.n, filters.sample, filters.c, filters.plane = filters.c, filters.plane, filters.n, filters.sample
		slices.Reverse(places)
	}
	runs := w.runs(s)
	kernel.FromTaps.Apply(runs, kernel.Matrix{
		Data: w.pack(w.taps(filters)), Rows: w.offsets(0, axis{len(runs.Rows), taps * kernel.TileCols}), Cols: places,
	})
	return s
}
