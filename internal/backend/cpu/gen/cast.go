package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

const (
	unordered     = 3 // VCMPPS: either operand is NaN
	nearestToEven = 0 // VCVTPS2PH
)

func casts() {
	function("toBFloat16AVX2", func() {
		one, belowHalf, quiet := constant(1), constant(0x7fff), constant(1<<22)
		castLoop("dst", "src", func(halves, floats Mem) {
			v, rounded, nan, upper := YMM(), YMM(), YMM(), XMM()
			VMOVUPS(floats, v)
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
			VMOVDQU(upper, halves)
		})
	})
	function("fromBFloat16AVX2", func() {
		castLoop("src", "dst", func(halves, floats Mem) {
			v := YMM()
			VPMOVZXWD(halves, v)
			VPSLLD(U8(16), v, v)
			VMOVUPS(v, floats)
		})
	})
	function("toFloat16AVX2", func() {
		castLoop("dst", "src", func(halves, floats Mem) {
			v := YMM()
			VMOVUPS(floats, v)
			VCVTPS2PH(U8(nearestToEven), v, halves)
		})
	})
	function("fromFloat16AVX2", func() {
		castLoop("src", "dst", func(halves, floats Mem) {
			v := YMM()
			VCVTPH2PS(halves, v)
			VMOVUPS(v, floats)
		})
	})
}

// castLoop emits body for each whole vector of a slice of 16-bit values and a slice of float32.
func castLoop(halves, floats string, body func(halves, floats Mem)) {
	narrow, wide, i := base(halves), base(floats), counter()
	repeat(i, length(floats), lanes, func() {
		half, float := Mem{Base: narrow, Index: i, Scale: 2}, element(wide, i)
		PREFETCHT0(half.Offset(prefetchDistance))
		PREFETCHT0(float.Offset(prefetchDistance))
		body(half, float)
	})
}
