package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A total is a sum kept in several vectors, so that one addition need not wait for the last.
type total []VecVirtual

func newTotal(vectors int) total {
	t := make(total, vectors)
	for i := range t {
		t[i] = zero()
	}
	return t
}

func (t total) fold() Register {
	for _, v := range t[1:] {
		VADDPS(v, t[0], t[0])
	}
	return fold(t[0], VADDPS)
}

func moments() {
	function("momentsAVX2", func() {
		const unroll = 4
		x, center := base("x"), broadcast(argument(Param("center")))
		sum, squares := newTotal(unroll), newTotal(unroll)
		sweep(length("x"), unroll, func(at cursor) {
			at.prefetch(x)
			d := at.load(x)
			VSUBPS(center, d, d)
			at.trim(d)
			VADDPS(d, sum[at.vector], sum[at.vector])
			VFMADD231PS(d, d, squares[at.vector])
		})
		result("sum", sum.fold())
		result("squares", squares.fold())
	})
}

func statistic(name string) VecVirtual { return broadcast(argument(Param("group").Field(name))) }

// overGroup emits one of two loops. Where each row is a single value, vectors run across the rows.
// Elsewhere along gets each row in turn, with the pointers in values moved to its start.
func overGroup(values []Register, across func(at cursor), along func(c, spatial Register)) {
	spatial, rows := Load(Param("group").Field("Spatial"), GP64()), argument(Param("weight").Len())
	branch(spatial, U8(1), func() { sweep(rows, 2, across) }, func() {
		c := counter()
		repeat(c, rows, 1, func() {
			along(c, spatial)
			advance(spatial, values...)
		})
	})
}

func normalize() {
	function("normalizeAVX2", func() {
		y, x, weight, bias := base("y"), base("x"), base("weight"), base("bias")
		mean, invStd := statistic("Mean"), statistic("InvStd")
		apply := func(at cursor, scale, shift VecVirtual) VecVirtual {
			v := at.load(x)
			VSUBPS(mean, v, v)
			VFMADD213PS(shift, scale, v)
			return v
		}
		overGroup([]Register{y, x}, func(at cursor) {
			scale := at.load(weight)
			VMULPS(invStd, scale, scale)
			at.prefetch(y)
			at.store(apply(at, scale, at.load(bias)), y)
		}, func(c, spatial Register) {
			scale, shift := broadcast(element(weight, c)), broadcast(element(bias, c))
			VMULPS(invStd, scale, scale)
			assign(y, spatial, func(at cursor) VecVirtual { return apply(at, scale, shift) })
		})
	})
}

func gradSums() {
	function("gradSumsAVX2", func() {
		dweight, dbias, dy, x, weight := base("dweight"), base("dbias"), base("dy"), base("x"), base("weight")
		mean, invStd := statistic("Mean"), statistic("InvStd")
		dot, sum := zero(), zero()
		terms := func(at cursor) (grad, centered VecVirtual) {
			at.prefetch(dy, x)
			grad, centered = at.load(dy), at.load(x)
			VSUBPS(mean, centered, centered)
			return grad, centered
		}
		overGroup([]Register{dy, x}, func(at cursor) {
			rowSum, rowDot := terms(at)
			VMULPS(rowSum, rowDot, rowDot)
			VMULPS(invStd, rowDot, rowDot)
			w := at.load(weight)
			settle := func(rows VecVirtual, param Register, group VecVirtual) {
				VFMADD231PS(rows, w, group)
				VADDPS(at.load(param), rows, rows)
				at.store(rows, param)
			}
			settle(rowDot, dweight, dot)
			settle(rowSum, dbias, sum)
		}, func(c, spatial Register) {
			const unroll = 2
			dots, sums := newTotal(unroll), newTotal(unroll)
			sweep(spatial, unroll, func(at cursor) {
				grad, centered := terms(at)
				VFMADD231PS(grad, centered, dots[at.vector])
				VADDPS(grad, sums[at.vector], sums[at.vector])
			})
			rowDot, rowSum := dots.fold(), sums.fold()
			VMULSS(invStd.AsX(), rowDot, rowDot)
			settle := func(row, param Register, group VecVirtual) {
				VFMADD231SS(element(weight, c), row, group.AsX())
				VADDSS(element(param, c), row, row)
				VMOVSS(row, element(param, c))
			}
			settle(rowDot, dweight, dot)
			settle(rowSum, dbias, sum)
		})
		result("dot", fold(dot, VADDPS))
		result("sum", fold(sum, VADDPS))
	})
}

func inputGrad() {
	function("inputGradAVX2", func() {
		dx, dy, x, weight := base("dx"), base("dy"), base("x"), base("weight")
		mean, invStd := statistic("Mean"), statistic("InvStd")
		slope, offset := broadcast(argument(Param("slope"))), broadcast(argument(Param("offset")))
		apply := func(at cursor, w VecVirtual) VecVirtual {
			v, centered := at.load(dy), at.load(x)
			VSUBPS(mean, centered, centered)
			// This product is rounded as GradSums rounds it, so in a group of one value they cancel exactly.
			VMULPS(w, v, v)
			VSUBPS(offset, v, v)
			VFNMADD231PS(slope, centered, v)
			VMULPS(invStd, v, v)
			return v
		}
		overGroup([]Register{dx, dy, x}, func(at cursor) {
			at.prefetch(dx)
			at.store(apply(at, at.load(weight)), dx)
		}, func(c, spatial Register) {
			w := broadcast(element(weight, c))
			assign(dx, spatial, func(at cursor) VecVirtual { return apply(at, w) })
		})
	})
}
