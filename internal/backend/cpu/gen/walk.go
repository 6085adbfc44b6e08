package main

import (
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A format emits the conversions between a vector and one of package cpu's formats.
type format struct {
	size  uint8
	load  func(from Mem, to VecVirtual)
	store func(from VecVirtual, to Mem) // overwrites from
}

func float32Format() format {
	return format{floatSize, func(from Mem, to VecVirtual) { VMOVUPS(from, to) }, func(from VecVirtual, to Mem) { VMOVUPS(from, to) }}
}

func float16Format() format {
	const nearestToEven = 0
	return format{2, func(from Mem, to VecVirtual) { VCVTPH2PS(from, to) }, func(from VecVirtual, to Mem) {
		VCVTPS2PH(U8(nearestToEven), from, to)
	}}
}

func bfloat16Format() format {
	const (
		none      = 0x80 // VPSHUFB: a zero byte
		lowHalves = 0x08 // VPERMQ: the first half of each half
	)
	one, belowHalf := constant(1), constant(0x7fff)
	spread := byteTable("spreadHalves", func(i int) int { return []int{none, none, i / 4 * 2, i/4*2 + 1}[i%4] })
	gather := byteTable("gatherHalves", func(i int) int { return i%8/2*4 + 2 + i%2 })
	return format{2, func(from Mem, to VecVirtual) {
		VBROADCASTI128(from, to)
		VPSHUFB(spread, to, to)
	}, func(v VecVirtual, to Mem) {
		// Arithmetic has made any NaN quiet, so it stays a NaN if it is cut off without rounding.
		increment, number := YMM(), YMM()
		VPSRLD(U8(16), v, increment)
		VPAND(one, increment, increment)
		VPADDD(belowHalf, increment, increment)
		VCMPPS(U8(ordered), v, v, number)
		VPAND(number, increment, increment)
		VPADDD(increment, v, v)
		VPSHUFB(gather, v, v)
		VPERMQ(U8(lowHalves), v, v)
		VMOVDQU(v.AsX(), to)
	}}
}

var byteTables = map[string]Mem{}

// byteTable returns a vector of the given bytes.
func byteTable(name string, byteAt func(i int) int) VecVirtual {
	if _, made := byteTables[name]; !made {
		byteTables[name] = GLOBL(name, RODATA|NOPTR)
		for i := range lanes * floatSize {
			DATA(i, U8(byteAt(i)))
		}
	}
	v := YMM()
	VMOVDQU(byteTables[name], v)
	return v
}

// A stream is a place in an argument of type Values.
type stream struct {
	format
	base Register
}

func (f format) stream(name string) stream {
	return stream{f, Load(Param(name).Field("Bytes").Base(), GP64())}
}

func (s stream) address(at spot) Mem {
	return Mem{Base: s.base, Index: at.index, Scale: s.size}.Offset(at.vector * lanes * int(s.size))
}

// read also asks, once a cache line, for what lies ahead. So does write.
func (s stream) read(at spot) VecVirtual {
	v := YMM()
	s.prefetch(at)
	s.load(s.address(at), v)
	return v
}

func (s stream) write(at spot, v VecVirtual) {
	s.prefetch(at)
	s.store(v, s.address(at))
}

func (s stream) prefetch(at spot) {
	if at.vector*lanes*int(s.size)%lineSize == 0 {
		PREFETCHT0(s.address(at).Offset(prefetchDistance))
	}
}

// minus returns the vector less mean.
func (s stream) minus(at spot, mean VecVirtual) VecVirtual {
	d := s.read(at)
	VSUBPS(mean, d, d)
	return d
}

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
