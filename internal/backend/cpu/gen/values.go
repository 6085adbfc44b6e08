package main

import (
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

// normFunction emits a function with a body for each format, of which its argument x chooses one.
func normFunction(name string, body func(f format)) {
	function(name, func() {
		chosen := argument(Param("x").Field("Format"))
		branch(chosen, U8(0), func() { body(float32Format()) }, func() {
			branch(chosen, U8(1), func() { body(bfloat16Format()) }, func() { body(float16Format()) })
		})
	})
}

func float32Format() format {
	return format{floatSize, func(from Mem, to VecVirtual) { VMOVUPS(from, to) }, func(from VecVirtual, to Mem) { VMOVUPS(from, to) }}
}

func float16Format() format {
	return format{2, func(from Mem, to VecVirtual) { VCVTPH2PS(from, to) }, func(from VecVirtual, to Mem) {
		VCVTPS2PH(U8(nearestToEven), from, to)
	}}
}

func bfloat16Format() format {
	const (
		ordered   = 7    // VCMPPS: neither operand is NaN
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
