package main

import (
	. "github.com/mmcloughlin/avo/build"
)

func mul() {
	function("mulAVX2", func() {
		dst, a, b := base("dst"), base("a"), base("b")
		sweep(length("dst"), 2, func(at cursor) {
			at.prefetch(a, b)
			at.store(times(at.load(a), at.load(b)), dst)
		})
	})
}

func scale() {
	function("scaleAVX2", func() {
		dst, x, factor := base("dst"), base("x"), broadcast(argument(Param("factor")))
		sweep(length("dst"), 2, func(at cursor) { at.store(times(at.load(x), factor), dst) })
	})
}

func dot() {
	function("dotAVX2", func() {
		a, b, sum := base("a"), base("b"), newTotal(2)
		sweep(length("a"), len(sum), func(at cursor) { VFMADD231PS(at.load(a), at.load(b), sum[at.vector]) })
		result("sum", sum.fold())
	})
}

func rotate() {
	function("rotateAVX2", func() {
		dst, x, cos, sin, half := base("dst"), base("x"), base("cos"), base("sin"), length("cos")
		dstRest, xRest := clone(dst), clone(x)
		advance(half, dstRest, xRest)
		sweep(half, 1, func(at cursor) {
			a, b, c, s := at.load(x), at.load(xRest), at.load(cos), at.load(sin)
			first, second := times(a, c), times(b, c)
			VSUBPS(times(b, s), first, first)
			VADDPS(times(a, s), second, second)
			at.store(first, dst)
			at.store(second, dstRest)
		})
	})
}
