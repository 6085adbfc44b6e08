package compute

import "github.com/zeroshard/zeroshard/internal/backend/cpu"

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
