package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

func toBFloat16() {
	one, belowHalf, quiet := constant(1), constant(0x7fff), constant(1<<22)
	narrowing(func(v VecVirtual, to Mem) {
		rounded, nan, upper := YMM(), YMM(), XMM()
		VPSRLD(U8(16), v, rounded)
		VPAND(one, rounded, rounded)
		VPADDD(belowHalf, rounded, rounded)
		VPADDD(v, rounded, rounded)
		VCMPPS(U8(unordered), v, v, nan)
		VPOR(quiet, v, v)
		VBLENDVPS(nan, v, rounded, v)
		VPSRLD(U8(16), v, v)
		VEXTRACTI128(U8(1), v, upper)
		VPACKUSDW(upper, v.AsX(), upper)
		VMOVDQU(upper, to)
	})
}

func fromBFloat16() {
	widening(func(from Mem, v VecVirtual) {
		VPMOVZXWD(from, v)
		VPSLLD(U8(16), v, v)
	})
}

func toFloat16()   { narrowing(float16Format().store) }
func fromFloat16() { widening(float16Format().load) }

func narrowing(store func(VecVirtual, Mem)) {
	castLoop("dst", "src", func(halves, floats Mem, v VecVirtual) {
		VMOVUPS(floats, v)
		store(v, halves)
	})
}

func widening(load func(Mem, VecVirtual)) {
	castLoop("src", "dst", func(halves, floats Mem, v VecVirtual) {
		load(halves, v)
		VMOVUPS(v, floats)
	})
}

// castLoop emits body for each whole vector of a slice of 16-bit values and a slice of float32.
func castLoop(halves, floats string, body func(halves, floats Mem, v VecVirtual)) {
	narrow, wide, i := base(halves), base(floats), counter()
	repeat(i, length(floats), lanes, func() {
		half, float := Mem{Base: narrow, Index: i, Scale: 2}, element(wide, i)
		PREFETCHT0(half.Offset(prefetchDistance))
		PREFETCHT0(float.Offset(prefetchDistance))
		body(half, float, YMM())
	})
}
