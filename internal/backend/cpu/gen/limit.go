package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

func gate() {
	function("gateAVX2", func() {
		dst, values, control, threshold := base("dst"), base("values"), base("control"), zero()
		sweep(length("dst"), 2, func(at cursor) {
			at.prefetch(values, control)
			open := at.load(control)
			VCMPPS(U8(notLessOrEqual), threshold, open, open)
			VANDPS(at.load(values), open, open)
			at.store(open, dst)
		})
	})
}

func addReLU() {
	function("addReLUAVX2", func() {
		dst, a, b, threshold := base("dst"), base("a"), base("b"), zero()
		sweep(length("dst"), 2, func(at cursor) {
			at.prefetch(a, b)
			sum, open := at.load(a), YMM()
			VADDPS(at.load(b), sum, sum)
			VCMPPS(U8(notLessOrEqual), threshold, sum, open)
			VANDPS(open, sum, sum)
			at.store(sum, dst)
		})
	})
}

func confine() {
	function("confineAVX2", func() {
		dst, values := base("dst"), base("values")
		lo, hi := broadcast(argument(Param("lo"))), broadcast(argument(Param("hi")))
		sweep(length("dst"), 2, func(at cursor) {
			// Of a NaN or a tie, these keep the operand that is written first.
			v := at.load(values)
			VMAXPS(v, lo, v)
			VMINPS(v, hi, v)
			at.store(v, dst)
		})
	})
}
