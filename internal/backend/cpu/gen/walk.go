package main

import (
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A walk goes along runs of one length, which is a vector at least. Its last vector ends where the run does, so it
// may overlap the one before: a result is then stored twice, and a sum must leave out what it has seen.
type walk struct {
	last    Register // the index of the last vector
	fresh   VecVirtual
	streams []stream
}

// A spot is one vector's place in a walk.
type spot struct {
	cursor
	fresh VecVirtual // the lanes that no earlier vector had, or nil if that is all of them
}

func newWalk(length Op, streams ...stream) walk {
	last, seen := clone(length), clone(length)
	SUBQ(U8(lanes), last)
	NEGQ(seen)
	ANDQ(U8(lanes-1), seen)
	fresh := firstLanes(seen)
	VPCMPEQD(zero(), fresh, fresh)
	return walk{last, fresh, streams}
}

// each emits body for each vector of one run, unroll at a turn, and then moves the streams on to the next run.
func (w walk) each(unroll int, body func(at spot)) {
	i := counter()
	for _, vectors := range []int{unroll, 1} {
		loop, done, limit := label("loop"), label("done"), GP64()
		LEAQ(Mem{Base: w.last}.Offset((1-vectors)*lanes), limit)
		CMPQ(i, limit)
		JGE(done)
		place(loop)
		for vector := range vectors {
			body(spot{cursor: cursor{index: i, vector: vector}})
		}
		ADDQ(U8(vectors*lanes), i)
		CMPQ(i, limit)
		JLT(loop)
		place(done)
	}
	end := spot{cursor{index: w.last}, w.fresh}
	body(end)
	end.vector++
	for _, s := range w.streams {
		LEAQ(s.address(end), s.base)
	}
}

// unseen zeroes the lanes of each vector that an earlier spot had.
func (at spot) unseen(vectors ...VecVirtual) {
	for _, v := range slices.Compact(vectors) {
		if at.fresh != nil {
			VANDPS(at.fresh, v, v)
		}
	}
}

// increase adds v to the vector in a float32 slice.
func (at spot) increase(slice Register, v VecVirtual) {
	sum := YMM()
	VADDPS(at.address(slice), v, sum)
	at.store(sum, slice)
}

// sums emits a walk along one run, and returns its sums of a and of a*d, each in a first lane. Terms gives a and d.
func (w walk) sums(unroll int, terms func(at spot) (a, d VecVirtual)) (sum, dot Register) {
	sums, dots := newTotal(unroll), newTotal(unroll)
	w.each(unroll, func(at spot) {
		a, d := terms(at)
		at.unseen(a, d)
		VADDPS(a, sums[at.vector], sums[at.vector])
		VFMADD231PS(a, d, dots[at.vector])
	})
	return foldBoth(sums, dots)
}

// foldBoth adds up the lanes of two totals together, which takes half as long as one after the other.
func foldBoth(a, b total) (sumA, sumB Register) {
	for i := 1; i < len(a); i++ {
		VADDPS(a[i], a[0], a[0])
		VADDPS(b[i], b[0], b[0])
	}
	pairs, other := YMM(), YMM()
	VUNPCKLPS(b[0], a[0], pairs)
	VUNPCKHPS(b[0], a[0], other)
	VADDPS(other, pairs, pairs)
	low, high := pairs.AsX(), XMM()
	VEXTRACTF128(U8(1), pairs, high)
	VADDPS(high, low, low)
	VMOVHLPS(low, low, high)
	VADDPS(high, low, low)
	VMOVSHDUP(low, high)
	return low, high
}

// increaseOne adds the first lane of x to a float32 in memory.
func increaseOne(to Mem, x Register) {
	sum := XMM()
	VADDSS(to, x, sum)
	VMOVSS(sum, to)
}
