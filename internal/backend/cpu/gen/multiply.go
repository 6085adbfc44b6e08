package main

import (
	"math/bits"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

const (
	tileRows    = 6
	panelCols   = 2 * lanes
	depthUnroll = 4
)

// narrow is the greatest width of a product that does not repay copying its left operand.
const narrow = 4 * panelCols

// A multiplier is a set of vector instructions, as a product uses it.
type multiplier struct {
	lanes  int
	vector func() VecVirtual
	// panels is how many of B's a tile spans, at most: enough for its sums, a row of them and a broadcast of
	// the left operand to fill the registers.
	panels  int
	copying func(leftOperand) leftOperand
	// accumulate adds the products of its first two operands to the third.
	accumulate func(...Op)
}

var (
	avx2        = multiplier{lanes, YMM, 1, copyingColumns, VFMADD231PS}
	avx512      = multiplier{2 * lanes, ZMM, 4, copyingElements, VFMADD231PS}
	avx512Pairs = multiplier{2 * lanes, ZMM, 4, copyingElements, VPDPWSSD} // See standIn.
)

func multiply() { avx2.multiply() }

func operand(name string) gotypes.Component { return Param("p").Field(name) }

// multiply keeps a tile's rows of A in the first-level cache, while all of B streams past from the second.
// The first tile of those rows finds them where they lie, and in the shadow of its arithmetic leaves a compact
// copy for the others.
func (m multiplier) multiply() {
	// The inner loops need the registers.
	i, j, fetched := AllocLocal(intSize), AllocLocal(intSize), AllocLocal(intSize)
	MOVQ(U32(0), fetched)
	count := counter()
	repeat(count, argument(operand("A").Field("Rows").Len()), tileRows, func() {
		MOVQ(count, i)
		MOVQ(U32(0), j)
		next := func(panels int, left func() leftOperand) {
			t := tile{multiplier: m, panels: panels, i: i, j: j}
			t.fetch("Src")
			t.fetch("Dst")
			t.store(t.product(left(), fetched))
			ADDQ(U32(panels*panelCols), j)
		}
		rest := func(left func() leftOperand) {
			for panels := m.panels; panels > 0; panels-- {
				more, done := label("more"), label("done")
				place(more)
				end := clone(j)
				ADDQ(U32(panels*panelCols), end)
				CMPQ(end, argument(Param("width")))
				JGT(done)
				next(panels, left)
				JMP(more)
				place(done)
			}
		}
		choose(argument(Param("width")), U8(narrow), JGT, func() {
			rest(func() leftOperand { return inPlace(i) })
		}, func() {
			next(m.panels, func() leftOperand { return m.copying(inPlace(i)) })
			rest(func() leftOperand { return copied })
		})
		MOVQ(i, count)
	})
}

// product multiplies the tile's rows of A by its panels of B.
func (t tile) product(left leftOperand, fetched Mem) (s sums) {
	for r := range s {
		for range t.panels * panelCols / t.lanes {
			v := t.vector()
			VXORPS(v, v, v)
			s[r] = append(s[r], v)
		}
	}
	depth := argument(operand("A").Field("Cols").Len())
	end, fetch := fetchAhead(fetched, depth, t.panels)
	right, scratch, k := t.right(depth), Load(operand("Scratch").Base(), GP64()), counter()
	turns := func(end Op, unroll int, also func()) {
		repeat(k, end, unroll, func() {
			also()
			for u := range unroll {
				factors := right.row(u)
				column := left(k, u, Mem{Base: scratch, Disp: u * lanes * floatSize})
				for r := range s {
					l := t.vector()
					column(r, l)
					for v, factor := range factors {
						t.accumulate(factor, l, s[r][v])
					}
				}
			}
			ADDQ(U32(unroll*lanes*floatSize), scratch)
			ADDQ(U32(unroll*panelCols*floatSize), right.first)
		})
	}
	turns(end, depthUnroll, fetch)
	turns(depth, depthUnroll, func() {})
	turns(depth, 1, func() {})
	return s
}

// A rightOperand is a place in a tile's first panel of B, and how many bytes lie between its panels.
type rightOperand struct {
	tile
	first, apart Register
}

func (t tile) right(depth Mem) rightOperand {
	first, apart := clone(t.j), clone(depth)
	IMULQ(depth, first)
	LEAQ(element(Load(operand("B").Base(), GP64()), first), first)
	IMUL3Q(U32(panelCols*floatSize), apart, apart)
	return rightOperand{t, first, apart}
}

// row loads the row so many after the present one.
func (b rightOperand) row(skip int) (factors []VecVirtual) {
	for panel := range b.panels {
		at := Mem{Base: b.first, Disp: skip * panelCols * floatSize}
		switch panel {
		case 1, 2:
			at = at.Idx(b.apart, uint8(panel))
		case 3: // An index cannot be scaled by that.
			at.Base = GP64()
			LEAQ(Mem{Base: b.first, Index: b.apart, Scale: 2}, at.Base)
			at = at.Idx(b.apart, 1)
		}
		for col := 0; col < panelCols; col += b.lanes {
			v := b.vector()
			VMOVUPS(at.Offset(col*floatSize), v)
			factors = append(factors, v)
		}
	}
	return factors
}

// A tile is the part of a product, from element (i, j) on, whose sums stay in registers.
type tile struct {
	multiplier
	panels int
	i, j   Mem
}

type sums [tileRows][]VecVirtual

// corner returns the address of the tile in Src or Dst, and the pitch of its rows.
func (t tile) corner(name string) (at, pitch Register) {
	at, pitch = clone(t.i), Load(operand(name).Field("Pitch"), GP64())
	IMULQ(pitch, at)
	ADDQ(t.j, at)
	LEAQ(element(Load(operand(name).Field("Data").Base(), GP64()), at), at)
	return at, pitch
}

// store sets the tile of Dst to that of Src plus s.
func (t tile) store(s sums) {
	src, srcPitch := t.corner("Src")
	dst, dstPitch := t.corner("Dst")
	for r := range s {
		for v, sum := range s[r] {
			VADDPS(Mem{Base: src, Disp: v * t.lanes * floatSize}, sum, sum)
			VMOVUPS(sum, Mem{Base: dst, Disp: v * t.lanes * floatSize})
		}
		advance(srcPitch, src)
		advance(dstPitch, dst)
	}
}

// fetch asks for the ends of each panel's rows. If their starts are in other cache lines, the last panel had those.
func (t tile) fetch(name string) {
	at, pitch := t.corner(name)
	for range tileRows {
		for panel := range t.panels {
			PREFETCHT0(Mem{Base: at, Disp: ((panel+1)*panelCols - 1) * floatSize})
		}
		advance(pitch, at)
	}
}

// fetchAhead takes so many panels' share of the addresses in Ahead, and counts them in fetched. It returns what asks for
// the next few of them, and the column of A before which each turn of a product is to do that: asking for all at
// once would hold up the product's own loads.
func fetchAhead(fetched, depth Mem, panels int) (end Mem, fetch func()) {
	turns, most := clone(argument(operand("Ahead").Len())), clone(depth)
	SUBQ(fetched, turns)
	SHRQ(U8(bits.Len(uint(panels-1))), turns) // a quotient that errs low
	SHRQ(U8(bits.TrailingZeros(depthUnroll)), most)
	for _, limit := range []Op{most, argument(Param("perTile"))} {
		CMPQ(turns, limit)
		CMOVQGT(limit, turns)
	}
	next, share := Load(operand("Ahead").Base(), GP64()), GP64()
	LEAQ(entry(next, clone(fetched)), next)
	IMUL3Q(U32(panels), turns, share)
	ADDQ(share, fetched)
	SHLQ(U8(bits.TrailingZeros(depthUnroll)), turns)
	end = AllocLocal(intSize)
	MOVQ(turns, end)
	return end, func() {
		for panel := range panels {
			PREFETCHT1(Mem{Base: clone(Mem{Base: next, Disp: panel * intSize})})
		}
		ADDQ(U8(panels*intSize), next)
	}
}

// A leftOperand emits what it needs to read column k+skip of a tile's rows of A. The compact copy of that column
// is at scratch.
type leftOperand func(k Register, skip int, scratch Mem) leftColumn

// A leftColumn emits the broadcast of one row's element to v.
type leftColumn func(r int, v VecVirtual)

// inPlace reads the rows from i on through A's tables.
func inPlace(i Mem) leftOperand {
	var origins [tileRows]Register
	a := operand("A")
	data, rows, first := Load(a.Field("Data").Base(), GP64()), Load(a.Field("Rows").Base(), GP64()), clone(i)
	for r := range origins {
		origins[r] = row(data, entry(rows, first).Offset(r*intSize))
	}
	return func(k Register, skip int, _ Mem) leftColumn {
		col := Load(a.Field("Cols").Base(), GP64())
		MOVQ(entry(col, k).Offset(skip*intSize), col)
		return func(r int, v VecVirtual) { VBROADCASTSS(element(origins[r], col), v) }
	}
}

// copyingElements copies what it reads.
func copyingElements(from leftOperand) leftOperand {
	return func(k Register, skip int, scratch Mem) leftColumn {
		read := from(k, skip, scratch)
		return func(r int, v VecVirtual) {
			read(r, v)
			VMOVSS(v.AsX(), scratch.Offset(r*floatSize))
		}
	}
}

// copyingColumns gathers a column into one vector first: in a tile of one panel, a store for each element would
// halve the rate.
func copyingColumns(from leftOperand) leftOperand {
	return func(k Register, skip int, scratch Mem) leftColumn {
		var column VecVirtual
		read := from(k, skip, scratch)
		return func(r int, v VecVirtual) {
			read(r, v)
			if r == 0 {
				column = v
			} else {
				VBLENDPS(U8(1<<r), v, column, column)
			}
			if r == tileRows-1 {
				VMOVUPS(column, scratch)
			}
		}
	}
}

func copied(_ Register, _ int, scratch Mem) leftColumn {
	return func(r int, v VecVirtual) { VBROADCASTSS(scratch.Offset(r*floatSize), v) }
}
