package main

import (
	. "github.com/mmcloughlin/avo/build"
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
