package compute

import (
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// A product is computed in blocks of about these sizes. The packed right operand, blockDepth by blockCols,
// stays in the second-level cache, and blockRows is enough to repay packing it.
//
// Only the cut of the depth affects a result's bits, and it never depends on the number of rows or columns.
const (
	blockRows  = 512
	blockCols  = 256
	blockDepth = 256
)

// A product is a block of sums of matrix products. It is padded to whole tiles, so that no loop has edges.
type product struct {
	sums              []float32
	rows, cols, pitch int
}

// newProduct returns a product whose every row is bias, or zero if that is empty.
func (w *workspace) newProduct(rows, cols int, bias []float32) product {
	p := w.blankProduct(rows, cols)
	if len(bias) == 0 {
		clear(p.sums)
		return p
	}
	clear(p.sums[copy(p.sums, bias):p.pitch])
	replicate(p.sums, p.pitch)
	return p
}

// blankProduct returns a product whose sums are undefined.
func (w *workspace) blankProduct(rows, cols int) product {
	pitch := roundUp(cols, cpu.TileCols)
	return product{w.floats.take(roundUp(rows, cpu.TileRows) * pitch), rows, cols, pitch}
}

func (p product) all() cpu.Rows { return cpu.Rows{Data: p.sums, Pitch: p.pitch} }

// part returns some rows of p, from the first row of a tile on.
func (p product) part(first, rows int) product {
	p.sums, p.rows = p.sums[first*p.pitch:][:roundUp(rows, cpu.TileRows)*p.pitch], rows
	return p
}

// row returns a row of p, with its padding.
func (p product) row(i int) []float32 { return p.sums[i*p.pitch:][:p.pitch] }

// multiply adds the product of a and b to p. It packs b, and reads a where it lies.
func (w *workspace) multiply(p product, a, b cpu.Matrix) {
	defer w.rewind(w.checkpoint())
	w.run(cpu.Product{Dst: p.all(), Src: p.all(), A: a, B: w.pack(b)})
}

// pack lends a copy of b that is laid out as the right operand of a product.
func (w *workspace) pack(b cpu.Matrix) []float32 {
	packed := w.blankPacked(len(b.Rows), len(b.Cols))
	cpu.Copy(packed, b)
	return packed.Data
}

// blankPacked lends room for such an operand.
func (w *workspace) blankPacked(depth, cols int) cpu.Matrix {
	panels, panel := ceilDiv(cols, cpu.TileCols), depth*cpu.TileCols
	packed := w.floats.take(panels * panel)
	if cols%cpu.TileCols != 0 {
		// Nothing reads the sums of the padding, but stale subnormals there would slow them down.
		clear(packed[len(packed)-panel:])
	}
	return cpu.Matrix{
		Data: packed,
		Rows: w.offsets(0, axis{depth, cpu.TileCols}),
		Cols: w.offsets(0, axis{panels, panel}, axis{cpu.TileCols, 1})[:cols],
	}
}

// run is cpu.Multiply for any number of rows: it pads A to whole tiles, and lends the scratch.
func (w *workspace) run(p cpu.Product) { w.runWith(cpu.Multiply, p) }

func (w *workspace) runWith(multiply func(cpu.Product), p cpu.Product) {
	defer w.rewind(w.checkpoint())
	rows := w.ints.take(roundUp(len(p.A.Rows), cpu.TileRows))
	clear(rows[copy(rows, p.A.Rows):])
	p.A.Rows, p.Scratch = rows, w.floats.take(len(p.A.Cols)*cpu.ScratchRows)
	multiply(p)
}

// times lends the product of a and the first cols columns of a packed operand.
func (w *workspace) times(a cpu.Matrix, packed []float32, cols int) product {
	p := w.blankProduct(len(a.Rows), cols)
	w.run(cpu.Product{Dst: p.all(), Src: cpu.Rows{Data: w.zeros(p.pitch)}, A: a, B: packed[:len(a.Cols)*p.pitch]})
	return p
}

// result returns p without its padding.
func (w *workspace) result(p product) cpu.Matrix {
	return cpu.Matrix{Data: p.sums, Rows: w.offsets(0, axis{p.rows, p.pitch}), Cols: w.offsets(0, axis{p.cols, 1})}
}

// A block is not cut below about these sizes for the sake of threads: packing would cost too much.
const (
	leastRows = 128
	leastCols = 4 * cpu.TileCols
)

// cutCols cuts the columns of a product into pieces of at most limit. They come in pairs, as processors do.
func cutCols(n, limit int) cut {
	limit = max(limit, 2*cpu.TileCols)
	if n <= limit/2 {
		return uncut(n)
	}
	return evenCut(n, ceilDiv(n, 2*ceilDiv(n, 2*limit)), cpu.TileCols)
}

// An axis is count elements that lie stride apart.
type axis struct{ count, stride int }

// offsets lists the places of a lattice that begins at start, with the last axis changing fastest.
func (w *workspace) offsets(start int, axes ...axis) []int {
	size := 1
	for _, a := range axes {
		size *= a.count
	}
	table := w.ints.take(size)
	if size == 0 {
		return table
	}
	table[0] = start
	filled := 1
	for _, a := range slices.Backward(axes) {
		cpu.Extend(table[:filled*a.count], filled, a.stride)
		filled *= a.count
	}
	return table
}

// combine is offsets for three axes, of which the last two are uneven and come as tables.
func (w *workspace) combine(outer axis, middle, inner []int) []int {
	table := w.ints.take(outer.count * len(middle) * len(inner))
	for i, first := range middle {
		for j, offset := range inner {
			table[i*len(inner)+j] = first + offset
		}
	}
	cpu.Extend(table, len(middle)*len(inner), outer.stride)
	return table
}

// addresses lists an address in each cache line of a box of g, for a product to fetch while it works on another.
func (w *workspace) addresses(g grid, b box) []int { return w.spacedAddresses(g, b, 1) }

// spacedAddresses is addresses for every so many rows and columns of a grid whose channels come last.
func (w *workspace) spacedAddresses(g grid, b box, step int) []int {
	const line = 4 * lineFloats // bytes
	if b = g.clip(b); b.len() == 0 {
		return nil
	}
	g, b = g.stored(b)
	size, whole := g.buffer.DType().Size(), planar(g.bounds(), nil)
	first := int(uintptr(g.buffer.UnsafePointer())) + whole.at(b.n.lo, b.c.lo, b.y.lo, b.x.lo)*size
	spaced := func(s span, stride int) axis { return axis{ceilDiv(s.len(), step), step * stride * size} }
	axes, run := [...]axis{{b.n.len(), whole.sample * size}, spaced(b.c, whole.plane), spaced(b.y, whole.row)}, b.x.len()*size
	for i := len(axes) - 1; i >= 0 && axes[i].stride == run; i-- {
		run, axes[i].count = run*axes[i].count, 1
	}
	return w.offsets(first, axes[0], axes[1], axes[2], axis{ceilDiv(first%line+run, line), line})
}

// upcoming lists what a block of a product needs next: the addresses of its next operands, or at the end those
// of a box of the result.
func (w *workspace) upcoming(a, b []int, result grid, block box) []int {
	if len(a)+len(b) == 0 {
		return w.addresses(result, block)
	}
	return w.join(a, b)
}

// join lends one table after another.
func (w *workspace) join(a, b []int) []int {
	return append(append(w.ints.take(len(a) + len(b))[:0], a...), b...)
}

// portion returns the ith of n parts of a table.
func portion(table []int, i, n int) []int { return table[len(table)*i/n : len(table)*(i+1)/n] }

// next returns the span of the same length that follows s, as far as it lies in [0, n).
func (s span) next(n int) span { return span{s.hi, s.hi + s.len()}.within(n) }
