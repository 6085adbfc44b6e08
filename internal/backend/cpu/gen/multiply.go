package main

import (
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
	name   string
	lanes  int
	vector func() VecVirtual
	// panels is how many of B's a tile spans, at most: enough for its sums, a row of them and a broadcast of
	// the left operand to fill the registers.
	panels  int
	copying func(leftOperand) leftOperand
}

var (
	avx2   = multiplier{"multiplyAVX2", lanes, YMM, 1, copyingColumns}
	avx512 = multiplier{"multiplyAVX512", 2 * lanes, ZMM, 4, copyingElements}
)

func operand(name string) gotypes.Component { return Param("p").Field(name) }

// multiply keeps a tile's rows of A in the first-level cache, while all of B streams past from the second.
// The first tile of those rows finds them where they lie, and in the shadow of its arithmetic leaves a compact
// copy for the others.
func (m multiplier) multiply() {
	function(m.name, func() {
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
						VFMADD231PS(factor, l, s[r][v])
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
