package compute

import "github.com/zeroshard/zeroshard/internal/kernel"

// cutSquares cuts a box of outputs into blocks of about limit 2x2 squares: several samples, or some rows of one.
func cutSquares(b box, limit int) (samples, rows cut) {
	height, width := ceilDiv(b.y.len(), 2), ceilDiv(b.x.len(), 2)
	return evenCut(b.n.len(), limit/(height*width), 1), evenCut(b.y.len(), 2*max(limit/width, 1), 2)
}

// wholeSquares extends a box of outputs to even sides.
func (b box) wholeSquares() box {
	b.y.hi, b.x.hi = b.y.hi+b.y.len()%2, b.x.hi+b.x.len()%2
	return b
}

func (b box) squares() int { return b.n.len() * (b.y.len() / 2) * (b.x.len() / 2) }

// inputs returns some channels of what lies under a box of a 3x3 convolution's outputs.
func (b box) inputs(channels span, padding int) box {
	return box{b.n, channels, span{b.y.lo - padding, b.y.hi + 2 - padding}, span{b.x.lo - padding, b.x.hi + 2 - padding}}
}

// squaresOf returns the squares that start at every second pixel of an interleaved view, for a transform. They come
// in the order of a matrix with a row for each and a column for each channel: row-major, or packed.
func (w *workspace) squaresOf(v view, side int, packed bool) kernel.Matrix {
	before, after := axis{1, 0}, axis{v.c.len() / kernel.TileCols, kernel.TileCols}
	if packed {
		before, after = after, before
	}
	down, across := axis{(v.y.len()-side)/2 + 1, 2 * v.row}, axis{(v.x.len()-side)/2 + 1, 2 * v.pixel}
	return kernel.Matrix{
		Data: v.data,
		Rows: w.offsets(0, before, axis{v.n.len(), v.sample}, down, across, after),
		Cols: w.offsets(0, axis{side, v.row}, axis{side, v.pixel}),
	}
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
	apart := roundUp(rows, kernel.TileRows)*cols + lineFloats
	return stack{w.floats.take(layers * apart), rows, cols, apart}
}

// layer returns a layer that is row-major, and packed one that is laid out as the right operand of a product.
func (s stack) layer(i int) product {
	return product{s.data[i*s.apart:][:s.apart-lineFloats], s.rows, s.cols, s.cols}
}

func (s stack) packed(i int) []float32 { return s.data[i*s.apart:][:s.rows*s.cols] }

// runs returns the squares of s for a transform, in the order that they are stored.
func (w *workspace) runs(s stack) kernel.Matrix {
	return kernel.Matrix{
		Data: s.data,
		Rows: w.offsets(0, axis{s.rows * s.cols / kernel.TileCols, kernel.TileCols}),
		Cols: w.offsets(0, axis{layers, s.apart}),
	}
}

// stackInputs lends the transformed 4x4 squares of a box of g, row-major.
func (w *workspace) stackInputs(g grid, b box) stack {
	s := w.blankStack(b.n.len()*(b.y.len()/2-1)*(b.x.len()/2-1), b.c.len())
	defer w.rewind(w.checkpoint())
	kernel.FromInputs.Apply(w.runs(s), w.squaresOf(w.fill(w.blankPixels(b), g), 4, false))
	return s
}

// stackOutputs lends the transformed 2x2 squares of a box of g, packed.
func (w *workspace) stackOutputs(g grid, b box) stack {
	s := w.blankStack(b.squares(), b.c.len())
	defer w.rewind(w.checkpoint())
	kernel.FromOutputs.Apply(w.runs(s), w.squaresOf(w.fill(w.blankPixels(b), g), 2, true))
	return s
}
