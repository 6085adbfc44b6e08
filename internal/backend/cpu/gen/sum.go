package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// block is norm.Block.
const block = 256

func add() {
	dst, a, b := base("dst"), base("a"), base("b")
	sweep(length("dst"), 2, func(at cursor) {
		at.prefetch(a, b)
		sum := at.load(a)
		VADDPS(at.load(b), sum, sum)
		at.store(sum, dst)
	})
}

func measure() { measureBlocks(func(cursor, VecVirtual) {}) }

func deposit() {
	dst := base("dst")
	measureBlocks(func(at cursor, v VecVirtual) {
		if at.mask == nil {
			VMOVNTPS(v, at.address(dst))
		} else {
			at.store(v, dst)
		}
	})
}

func settle() { SFENCE() }

// measureBlocks shows each vector of values to seen as well.
func measureBlocks(seen func(at cursor, v VecVirtual)) {
	squares, values, n := base("squares"), base("values"), length("values")
	largest, magnitude := zero(), constant(1<<31-1)
	// Blocks are taken from the two halves in turn: the processor fetches two streams faster than one.
	turn, blocks := counter(), length("squares")
	half := clone(blocks)
	INCQ(half)
	SHRQ(U8(1), half)
	repeat(turn, blocks, 1, func() {
		b, inSecond := clone(turn), GP64()
		SHRQ(U8(1), b)
		LEAQ(Mem{Base: b, Index: half, Scale: 1}, inSecond)
		CMOVQCS(inSecond, b)
		i := GP64()
		IMUL3Q(U32(block), b, i)
		sums := [4]VecVirtual{zero(), zero(), zero(), zero()}
		take := func(at cursor) {
			at.prefetch(values)
			v, low, high := at.load(values), YMM(), YMM()
			seen(at, v)
			VCVTPS2PD(v.AsX(), low)
			VEXTRACTF128(U8(1), v, high.AsX())
			VCVTPS2PD(high.AsX(), high)
			VFMADD231PD(low, low, sums[2*at.vector])
			VFMADD231PD(high, high, sums[2*at.vector+1])
			VANDPS(magnitude, v, v)
			VPMAXUD(v, largest, largest)
		}
		end := clone(i)
		ADDQ(U32(block), end)
		CMPQ(end, n)
		CMOVQGT(n, end)
		repeat(i, end, 2*lanes, func() {
			take(cursor{index: i})
			take(cursor{index: i, vector: 1})
		})

		whole := label("whole")
		SUBQ(i, end)
		JZ(whole)
		take(cursor{index: i, mask: firstLanes(end)})
		SUBQ(U32(lanes), end)
		take(cursor{index: i, vector: 1, mask: firstLanes(end)})
		place(whole)

		VMOVSD(foldDoubles(sums), entry(squares, b))
	})
	result("largest", fold(largest, VPMAXUD))
}

// foldDoubles adds the upper half of 16 float64 values to the lower, until one is left.
func foldDoubles(sums [4]VecVirtual) Register {
	VADDPD(sums[2], sums[0], sums[0])
	VADDPD(sums[3], sums[1], sums[1])
	VADDPD(sums[1], sums[0], sums[0])
	low, high := sums[0].AsX(), XMM()
	VEXTRACTF128(U8(1), sums[0], high)
	VADDPD(high, low, low)
	VUNPCKHPD(low, low, high)
	VADDSD(high, low, low)
	return low
}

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
}
