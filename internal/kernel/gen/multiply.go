package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// Twelve vectors of sums, two of the right operand and two broadcasts of the left fill the registers.
const (
	tileRows    = 6
	tileVectors = 2
	tileCols    = tileVectors * lanes
	depthUnroll = 4
)

// narrow is the greatest width of a product that does not repay copying its left operand.
const narrow = 4 * tileCols

type tile [tileRows][tileVectors]VecVirtual

func operand(name string) gotypes.Component { return Param("p").Field(name) }

// multiply keeps a tile's rows of A in the first-level cache, while all of B streams past from the second.
// The first tile of those rows finds them where they lie, and in the shadow of its arithmetic leaves a compact
// copy for the others.
func multiply() {
	function("multiplyAVX2", func() {
		// The inner loops need the registers.
		i, j, fetched := AllocLocal(intSize), AllocLocal(intSize), AllocLocal(intSize)
		MOVQ(U32(0), fetched)
		count := counter()
		repeat(count, argument(operand("A").Field("Rows").Len()), tileRows, func() {
			MOVQ(count, i)
			MOVQ(U32(0), j)
			right := Load(operand("B").Base(), GP64())
			next := func(left func() leftOperand) {
				fetchTile("Src", i, j)
				fetchTile("Dst", i, j)
				product(left(), right, fetched).store(i, j)
				ADDQ(U32(tileCols), j)
			}
			rest := func(left func() leftOperand) {
				more := label("more")
				place(more)
				next(left)
				CMPQ(clone(j), argument(Param("width")))
				JLT(more)
			}
			choose(argument(Param("width")), U8(narrow), JGT, func() {
				rest(func() leftOperand { return inPlace(i) })
			}, func() {
				next(func() leftOperand { return copying(inPlace(i)) })
				rest(func() leftOperand { return copied })
			})
			MOVQ(i, count)
		})
	})
}

// product multiplies some rows of A by the panel at right, and leaves right at the next panel.
func product(left leftOperand, right Register, fetched Mem) tile {
	var sums tile
	for r := range sums {
		for v := range sums[r] {
			sums[r][v] = zero()
		}
	}
	scratch, k := Load(operand("Scratch").Base(), GP64()), counter()
	turns := func(end Op, unroll int, also func()) {
		repeat(k, end, unroll, func() {
			also()
			for u := range unroll {
				sums.addOuter(left(k, u, Mem{Base: scratch, Disp: u * lanes * floatSize}), Mem{Base: right, Disp: u * tileCols * floatSize})
			}
			ADDQ(U32(unroll*lanes*floatSize), scratch)
			ADDQ(U32(unroll*tileCols*floatSize), right)
		})
	}
	depth := argument(operand("A").Field("Cols").Len())
	end, fetch := fetchAhead(fetched, depth)
	turns(end, depthUnroll, fetch)
	turns(depth, depthUnroll, func() {})
	turns(depth, 1, func() {})
	return sums
}

// addOuter adds the outer product of one column of the left operand and one row of the right.
func (t tile) addOuter(left func(r int) VecVirtual, right Mem) {
	var factors [tileVectors]VecVirtual
	for v := range factors {
		factors[v] = YMM()
		VMOVUPS(right.Offset(v*lanes*floatSize), factors[v])
	}
	for r := range t {
		l := left(r)
		for v, factor := range factors {
			VFMADD231PS(factor, l, t[r][v])
		}
	}
}
