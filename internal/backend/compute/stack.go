package compute

import "github.com/zeroshard/zeroshard/internal/backend/cpu"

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
