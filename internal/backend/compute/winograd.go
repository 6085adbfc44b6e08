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

// cutSquares cuts a box of whole squares into bands of about winogradSquares.
func (b box) cutSquares() bands {
	bands := b.cutPixels(4 * winogradSquares)
	bands.x = evenCut(b.x.len(), 2*winogradSquares, 2)
	bands.y = evenCut(b.y.len(), 4*winogradSquares/bands.x.size&^1, 2)
	return bands
}

// wholeSquares extends a box of outputs to even sides.
func (b box) wholeSquares() box {
	b.y.hi, b.x.hi = b.y.hi+b.y.len()%2, b.x.hi+b.x.len()%2
	return b
}

// inputs returns some channels of what lies under a box of a 3x3 convolution's outputs.
func (b box) inputs(channels span, padding int) box {
	return box{b.n, channels, span{b.y.lo - padding, b.y.hi + 2 - padding}, span{b.x.lo - padding, b.x.hi + 2 - padding}}
}

// squaresOf returns the squares that start at every second pixel of an interleaved view, for a transform. They come
// in the order of a matrix with a row for each and a column for each channel: row-major, or packed.
func (w *workspace) squaresOf(v view, side int, packed bool) cpu.Matrix {
	before, after := axis{1, 0}, axis{v.c.len() / cpu.TileCols, cpu.TileCols}
	if packed {
		before, after = after, before
	}
	down, across := axis{(v.y.len()-side)/2 + 1, 2 * v.row}, axis{(v.x.len()-side)/2 + 1, 2 * v.pixel}
	return cpu.Matrix{
		Data: v.data,
		Rows: w.offsets(0, before, axis{v.n.len(), v.sample}, down, across, after),
		Cols: w.offsets(0, axis{side, v.row}, axis{side, v.pixel}),
	}
}

// stackInputs lends the transformed 4x4 squares of a box of g, row-major.
func (w *workspace) stackInputs(g grid, b box) stack {
	s := w.blankStack(b.n.len()*(b.y.len()/2-1)*(b.x.len()/2-1), b.c.len())
	defer w.rewind(w.checkpoint())
	cpu.FromInputs.Apply(s.all(w), w.squaresOf(w.fill(w.blankPixels(b), g), 4, false))
	return s
}

// stackOutputs lends the transformed 2x2 squares of a box of g, packed.
func (w *workspace) stackOutputs(g grid, b box) stack {
	s := w.blankStack(b.pixels()/4, b.c.len())
	defer w.rewind(w.checkpoint())
	cpu.FromOutputs.Apply(s.all(w), w.squaresOf(w.fill(w.blankPixels(b), g), 2, true))
	return s
}

const (
	layers      = 16 // the places in a transformed square
	commonLayer = 5  // the one that is added to all four outputs
)

// A stack is a matrix of transformed squares, as a layer for each place in a square. Its columns are whole tiles.
type stack struct {
	data              []float32
	rows, cols, apart int
}

// blankStack keeps its layers an odd number of cache lines apart, or they would compete for a few sets of the cache.
func (w *workspace) blankStack(rows, cols int) stack {
	apart := roundUp(rows, cpu.TileRows)*cols + lineFloats
	return stack{w.floats.take(layers * apart), rows, cols, apart}
}

// layer returns a layer that is row-major, and packed one that is laid out as the right operand of a product.
func (s stack) layer(i int) product {
	return product{s.data[i*s.apart:][:s.apart-lineFloats], s.rows, s.cols, s.cols}
}

func (s stack) packed(i int) []float32 { return s.data[i*s.apart:][:s.rows*s.cols] }

// all returns the squares of s for a transform, in the order that they are stored.
func (s stack) all(w *workspace) cpu.Matrix {
	return w.runs(s.data, s.rows*s.cols/cpu.TileCols, cpu.TileCols, s.apart)
}

// runs returns n evenly spaced squares of a stack, for a transform.
func (w *workspace) runs(data []float32, n, stride, apart int) cpu.Matrix {
	return cpu.Matrix{Data: data, Rows: w.offsets(0, axis{n, stride}), Cols: w.offsets(0, axis{layers, apart})}
}

// squareSums is a stack of sums of products.
type squareSums struct {
	stack
	start []float32 // until the first product, what stands for every row of each layer
}

// newSquareSums returns sums whose every output is bias, or zero if that is empty.
func (w *workspace) newSquareSums(rows, cols int, bias []float32) squareSums {
	s := squareSums{w.blankStack(rows, cols), w.zeros(layers * cols)}
	copy(s.start[commonLayer*cols:], bias)
	return s
}

// add adds the products of the layers of two stacks. It reads those of left through the tables of a.
func (s *squareSums) add(w *workspace, left stack, a cpu.Matrix, right stack, ahead []int) {
	for i := range layers {
		a.Data = left.layer(i).sums
		p := cpu.Product{Dst: s.layer(i).all(), Src: s.layer(i).all(), A: a, B: right.packed(i), Ahead: portion(ahead, i, layers)}
		if s.start != nil {
			p.Src = cpu.Rows{Data: s.start[i*s.cols:]}
		}
		w.run(p)
	}
	s.start = nil
}
