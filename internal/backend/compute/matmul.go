package compute

import (
	"runtime"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// MatMul sets C[M,N] = op(A)[M,K] op(B)[K,N] + Bias[N], all row-major. Bias may be absent, and B may be NF4.
// A row of C does not depend on the other rows of op(A).
type MatMul struct {
	C, A, B, Bias  device.Buffer
	M, N, K        int
	TransA, TransB bool
}

// A thread's block of C is larger than a convolution's, since nothing of A is staged beside it. It is computed
// a strip at a time, while the next strip of A is on its way from memory.
const (
	matMulRows = 12 * stripRows
	matMulCols = 384
	stripRows  = 16 * cpu.TileRows
)

// Run implements driver.Kernel.
func (k MatMul) Run() {
	checkOptionalLen(k.N, k.Bias)
	m := matMul{newOperand(k.A, k.M, k.K, k.TransA), newOperand(k.B, k.K, k.N, k.TransB), newOperand(k.C, k.M, k.N, false), k.Bias, k.K, k.pairs()}
	if m.pairs {
		m.a, m.b, m.depth = m.a.paired(k.TransA), m.b.paired(!k.TransB), ceilDiv(k.K, 2)
	}
	// Each block packs its part of B anew, so blocks are only as many as keep the threads evenly busy.
	cols := cutCols(k.N, matMulCols)
	pieces := ceilDiv(runtime.GOMAXPROCS(0), max(cols.count(), 1))
	rows := evenCut(k.M, min(max(ceilDiv(k.M, pieces), 2*stripRows), matMulRows), cpu.TileRows)
	rows = rows.balanced(cols.count(), leastRows, cpu.TileRows)
	eachBlock(uncut(1), rows, cols, func(w *workspace, _, rows, cols span) { m.block(w, rows, cols) })
}

// pairs reports whether to multiply bfloat16 values as they are. A stored row of odd length cannot be taken for pairs.
func (k MatMul) pairs() bool {
	return cpu.MultipliesPairs() && k.A.DType() == device.BFloat16 && k.B.DType() == device.BFloat16 && (k.K%2 == 0 || k.TransA && !k.TransB)
}

type matMul struct {
	a, b, c operand
	bias    device.Buffer
	depth   int
	pairs   bool // the elements of a and b are those of [cpu.MultiplyPairs]
}

// block computes a block of C. Its sums start from the bias, lie in scratch memory between one piece of the
// depth and the next, and end in C.
func (m *matMul) block(w *workspace, rows, cols span) {
	multiply := cpu.Multiply
	if m.pairs {
		multiply = cpu.MultiplyPairs
	}
	sums := w.blankProduct(rows.len(), cols.len())
	bias := w.zeros(sums.pitch)
	copy(bias, w.input(section(m.bias, cols.lo, cols.hi)))
	if m.depth == 0 {
		m.c.store(w, rows, cols, w.newProduct(rows.len(), cols.len(), bias))
	}
	for inner := range w.pieces(evenCut(m.depth, blockDepth, 1)) {
		packed := m.b.pack(w, inner, cols)
		following, strips := m.b.addresses(w, inner.next(m.depth), cols), ceilDiv(rows.len(), stripRows)
		for strip := range w.blocks(rows, stripRows) {
			ahead := w.join(m.next(w, rows, strip, inner), portion(following, (strip.lo-rows.lo)/stripRows, strips))
			part := sums.part(strip.lo-rows.lo, strip.len())
			p := cpu.Product{Dst: part.all(), Src: part.all(), A: m.a.read(w, strip, inner), B: packed, Ahead: ahead}
			if inner.lo == 0 {
				p.Src = cpu.Rows{Data: bias}
			}
			switch {
			case inner.hi < m.depth:
				w.runWith(multiply, p)
			case len(part.sums) > strip.len()*cols.len(): // C has no room for the padding
				w.runWith(multiply, p)
				m.c.store(w, strip, cols, part)
			default:
				out := w.open(m.c.grid, m.c.box(strip, cols))
				p.Dst = cpu.Rows{Data: out.data, Pitch: out.plane}
				w.runWith(multiply, p)
				m.c.flush(out)
			}
		}
	}
}

// next lists the addresses of the part of A that a block reads after the given one.
func (m *matMul) next(w *workspace, rows, strip, inner span) []int {
	first := strip.hi
	if first == rows.hi {
		first, inner = rows.lo, inner.next(m.depth)
	}
	return m.a.addresses(w, span{first, first + stripRows}.within(rows.hi), inner)
}

// An operand is a matrix that is perhaps stored transposed, as a grid with a plane for each stored row.
type operand struct {
	grid
	transposed bool
	// pairsRows says that each row of the matrix, as it is stored, is the pairs of two of the grid's.
	pairsRows bool
}

func newOperand(b device.Buffer, rows, cols int, transposed bool) operand {
	if transposed {
		rows, cols = cols, rows
	}
	return operand{newGrid(b, 1, rows, 1, cols), transposed, false}
}

// paired returns a bfloat16 operand as pairs along the depth, which runs either across its stored rows or along them.
func (o operand) paired(across bool) operand {
	if o.pairsRows = across; !across {
		o.buffer, o.width = o.buffer.As(device.Float32), o.width/2
	}
	return o
}

// pair lends some stored rows of an operand that pairsRows.
func (o operand) pair(w *workspace, stored box) view {
	v, values := w.blankPlanes(stored), elements[uint16](o.buffer)
	row := func(i int) []uint16 {
		if i == o.channels {
			return elements[uint16](device.Floats(w.zeros(stored.x.len())))[:stored.x.len()]
		}
		return values[i*o.width+stored.x.lo:][:stored.x.len()]
	}
	for i := range stored.c.len() {
		cpu.Pair(v.data[i*v.plane:][:stored.x.len()], row(2*(stored.c.lo+i)), row(2*(stored.c.lo+i)+1))
	}
	return v
}

func (o operand) box(rows, cols span) box {
	if o.transposed {
		rows, cols = cols, rows
	}
	return box{span{0, 1}, rows, span{0, 1}, cols}
}

func (o operand) matrix(w *workspace, v view) cpu.Matrix {
	if o.transposed {
		return w.planes(v).T()
	}
	return w.planes(v)
}

// read returns a block of o, to be read only.
func (o operand) read(w *workspace, rows, cols span) cpu.Matrix {
	if o.pairsRows {
		return o.matrix(w, o.pair(w, o.box(rows, cols)))
	}
	return o.matrix(w, w.read(o.grid, o.box(rows, cols)))
}

// pack lends a block of o as the right operand of a product. If o is not float32 it is widened on the way, so few of its
// stored rows at a time that they stay in the first-level cache.
func (o operand) pack(w *workspace, rows, cols span) []float32 {
	if o.buffer.DType() == device.Float32 {
		return w.pack(o.read(w, rows, cols))
	}
	packed, stored := w.blankPacked(rows.len(), cols.len()), o.box(rows, cols)
	if o.transposed {
		packed = packed.T()
	}
	// There is room on either side of a row for the rest of the blocks that it has part of.
	pitch := roundUp(stored.x.len(), lineFloats) + 2*cpu.Block + lineFloats
	wide := cpu.Matrix{
		Data: w.floats.take(cpu.TileCols * pitch),
		Rows: w.offsets(cpu.Block, axis{cpu.TileCols, pitch}), Cols: w.offsets(0, axis{stored.x.len(), 1}),
	}
	for some := range w.blocks(stored.c, cpu.TileCols) {
		to := packed
		if to.Rows = to.Rows[some.lo-stored.c.lo:][:some.len()]; o.pairsRows {
			cpu.Copy(to, w.planes(o.pair(w, stored.of(some))))
			continue
		}
		for i, at := range wide.Rows[:some.len()] {
			first := (some.lo + i) * o.width
			row := o.buffer.Slice(first+stored.x.lo, first+stored.x.hi)
			blocks := row.As(row.DType())
			widen(wide.Data[at-row.Offset():][:blocks.Len()], blocks)
		}
		cpu.Copy(to, firstRows(wide, some.len()))
	}
	return packed.Data
}

// store sets a block of o to a product.
func (o operand) store(w *workspace, rows, cols span, p product) {
	out := w.open(o.grid, o.box(rows, cols))
	cpu.Copy(o.matrix(w, out), w.result(p))
	o.flush(out)
}

// addresses lists an address in each cache line of a block of o.
func (o operand) addresses(w *workspace, rows, cols span) []int {
	g, b := o.grid, o.box(rows, cols)
	if o.pairsRows {
		b.c = span{2 * b.c.lo, 2 * b.c.hi}.within(g.channels)
	}
	if t := g.buffer.DType(); t.IsQuantised() { // Addresses are only hints, so those of rows that start within a block may be off.
		g.buffer, g.width, b.x = g.buffer.As(device.Byte), t.Bytes(g.width), span{t.Bytes(b.x.lo - b.x.lo%cpu.Block), t.Bytes(b.x.hi)}
	}
	return w.addresses(g, b)
}
