package main

import (
	. "github.com/mmcloughlin/avo/build"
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

type tile [tileRows][tileVectors]VecVirtual

// multiply keeps a tile's rows of a in the first-level cache, while all of b streams past from the second.
func multiply() {
	function("multiplyAVX2", func() {
		a, width := Param("a"), argument(Param("width"))
		i := counter()
		repeat(i, argument(a.Field("Rows").Len()), tileRows, func() {
			var left [tileRows]Register
			data, rows := Load(a.Field("Data").Base(), GP64()), Load(a.Field("Rows").Base(), GP64())
			for r := range left {
				left[r] = row(data, entry(rows, i).Offset(r*intSize))
			}
			// The inner loops need i's register.
			saved := AllocLocal(intSize)
			MOVQ(i, saved)
			right, j := base("b"), counter()
			doWhile(j, width, U32(tileCols), func() {
				sums := product(left, right)
				corner := clone(saved)
				IMULQ(width, corner)
				ADDQ(j, corner)
				LEAQ(element(base("c"), corner), corner)
				sums.addTo(corner, clone(width))
			})
			MOVQ(saved, i)
		})
	})
}

// product multiplies some rows of a by the panel at right, and leaves right at the next panel.
func product(left [tileRows]Register, right Register) tile {
	var sums tile
	for r := range sums {
		for v := range sums[r] {
			sums[r][v] = zero()
		}
	}
	cols := Param("a").Field("Cols")
	offsets, k := Load(cols.Base(), GP64()), counter()
	for _, unroll := range []int{depthUnroll, 1} {
		repeat(k, argument(cols.Len()), unroll, func() {
			for u := range unroll {
				sums.addOuter(left, clone(entry(offsets, k).Offset(u*intSize)), Mem{Base: right, Disp: u * tileCols * floatSize})
			}
			ADDQ(U32(unroll*tileCols*floatSize), right)
		})
	}
	return sums
}

// addOuter adds the outer product of one column of the left operand and one row of the right.
func (t tile) addOuter(left [tileRows]Register, col Register, right Mem) {
	var factors [tileVectors]VecVirtual
	for v := range factors {
		factors[v] = YMM()
		VMOVUPS(right.Offset(v*lanes*floatSize), factors[v])
	}
	for r := range t {
		l := broadcast(element(left[r], col))
		for v, factor := range factors {
			VFMADD231PS(factor, l, t[r][v])
		}
	}
}

// addTo adds the tile to a matrix of the given width. It moves the pointer to the corner.
func (t tile) addTo(corner, width Register) {
	for r := range t {
		for v, sum := range t[r] {
			to := Mem{Base: corner, Disp: v * lanes * floatSize}
			VADDPS(to, sum, sum)
			VMOVUPS(sum, to)
		}
		advance(width, corner)
	}
}
