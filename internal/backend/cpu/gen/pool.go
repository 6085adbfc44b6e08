package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// Predicates of VCMPPS.
const (
	notLessOrEqual = 6 // true of NaN
	ordered        = 7 // neither is NaN
)

func everyPlace() VecVirtual {
	x := XMM()
	VMOVD(Load(Param("place"), GP32()), x)
	return broadcast(x)
}

func raise() {
	function("raiseAVX2", func() {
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
	})
}

func addAt() {
	function("addAtAVX2", func() {
		sums, places, values, place := base("sums"), base("places"), base("values"), everyPlace()
		sweep(length("sums"), 1, func(at cursor) {
			v := at.load(places)
			VPCMPEQD(place, v, v)
			VANDPS(at.load(values), v, v)
			VADDPS(at.load(sums), v, v)
			at.store(v, sums)
		})
	})
}
