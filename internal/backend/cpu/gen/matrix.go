package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// farthest has no vector instruction to use, but several maxima at once hide the latency of one.
func farthest() {
	function("farthestAVX2", func() {
		offsets, n, i := base("offsets"), length("offsets"), counter()
		far := []Register{counter(), counter(), counter(), counter()}
		raise := func(far Register, to Op) {
			offset := clone(to)
			CMPQ(far, offset)
			CMOVQCS(offset, far)
		}
		for _, unroll := range []int{len(far), 1} {
			repeat(i, n, unroll, func() {
				for u := range unroll {
					raise(far[u], entry(offsets, i).Offset(u*intSize))
				}
			})
		}
		for _, other := range far[1:] {
			raise(far[0], other)
		}
		Store(far[0], Return("far"))
	})
}

// extend doubles what is filled at each turn, so that a load seldom waits for the store just before it.
func extend() {
	function("extendAVX2", func() {
		table, size := base("table"), length("table")
		filled, stride := Load(Param("n"), GP64()), Load(Param("stride"), GP64())
		double, done := label("double"), label("done")
		place(double)
		count, rest, strides := clone(size), GP64(), YMM()
		SUBQ(filled, count)
		JLE(done)
		CMPQ(count, filled)
		CMOVQGT(filled, count)
		LEAQ(entry(table, filled), rest)
		VMOVQ(stride, strides.AsX())
		VPBROADCASTQ(strides.AsX(), strides)

		i := counter()
		repeat(i, count, int(strides.Size())/intSize, func() {
			v := YMM()
			VPADDQ(entry(table, i), strides, v)
			VMOVDQU(v, entry(rest, i))
		})
		repeat(i, count, 1, func() {
			offset := clone(entry(table, i))
			ADDQ(stride, offset)
			MOVQ(offset, entry(rest, i))
		})
		ADDQ(filled, filled)
		ADDQ(stride, stride)
		JMP(double)
		place(done)
	})
}
