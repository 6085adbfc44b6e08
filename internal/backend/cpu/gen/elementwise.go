package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

func mul() {
	dst, a, b := base("dst"), base("a"), base("b")
	sweep(length("dst"), 2, func(at cursor) {
		at.prefetch(a, b)
		at.store(times(at.load(a), at.load(b)), dst)
	})
}

func scale() {
	dst, x, factor := base("dst"), base("x"), broadcast(argument(Param("factor")))
	sweep(length("dst"), 2, func(at cursor) { at.store(times(at.load(x), factor), dst) })
}

func dot() {
	a, b, sum := base("a"), base("b"), newTotal(2)
	sweep(length("a"), len(sum), func(at cursor) { VFMADD231PS(at.load(a), at.load(b), sum[at.vector]) })
	result("sum", sum.fold())
}

func rotate() {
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
}

func gate() {
	dst, values, control, threshold := base("dst"), base("values"), base("control"), zero()
	sweep(length("dst"), 2, func(at cursor) {
		at.prefetch(values, control)
		open := at.load(control)
		VCMPPS(U8(notLessOrEqual), threshold, open, open)
		VANDPS(at.load(values), open, open)
		at.store(open, dst)
	})
}

func addReLU() {
	dst, a, b, threshold := base("dst"), base("a"), base("b"), zero()
	sweep(length("dst"), 2, func(at cursor) {
		at.prefetch(a, b)
		sum, open := at.load(a), YMM()
		VADDPS(at.load(b), sum, sum)
		VCMPPS(U8(notLessOrEqual), threshold, sum, open)
		VANDPS(open, sum, sum)
		at.store(sum, dst)
	})
}

func confine() {
	dst, values := base("dst"), base("values")
	lo, hi := broadcast(argument(Param("lo"))), broadcast(argument(Param("hi")))
	sweep(length("dst"), 2, func(at cursor) {
		// Of a NaN or a tie, these keep the operand that is written first.
		v := at.load(values)
		VMAXPS(v, lo, v)
		VMINPS(v, hi, v)
		at.store(v, dst)
	})
}

func everyPlace() VecVirtual { return everyLane(Load(Param("place"), GP32())) }

func raise() {
	best, places, values, place := base("best"), base("places"), base("values"), everyPlace()
	sweep(length("best"), 1, func(at cursor) {
		old, where, v, beaten, number := at.load(best), at.load(places), at.load(values), YMM(), YMM()
		VCMPPS(U8(notLessOrEqual), old, v, beaten)
		VCMPPS(U8(ordered), old, old, number)
		VANDPS(number, beaten, beaten)
		VBLENDVPS(beaten, v, old, old)
		VBLENDVPS(beaten, place, where, where)
		at.store(old, best)
		at.store(where, places)
	})
}

func addAt() {
	sums, places, values, place := base("sums"), base("places"), base("values"), everyPlace()
	sweep(length("sums"), 1, func(at cursor) {
		v := at.load(places)
		VPCMPEQD(place, v, v)
		VANDPS(at.load(values), v, v)
		VADDPS(at.load(sums), v, v)
		at.store(v, sums)
	})
}
