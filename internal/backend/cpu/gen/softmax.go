package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/reg"
)

func greatest() {
	function("greatestAVX2", func() {
		const least = -math.MaxFloat32
		x, most := base("x"), []VecVirtual{number(least), number(least), number(least), number(least)}
		sweep(length("x"), len(most), func(at cursor) {
			at.prefetch(x)
			v := at.load(x)
			if at.mask != nil {
				VBLENDVPS(at.mask, v, most[0], v)
			}
			// Of a NaN or a tie, this keeps the operand that is written first.
			VMAXPS(most[at.vector], v, most[at.vector])
		})
		for _, other := range most[1:] {
			VMAXPS(other, most[0], most[0])
		}
		result("most", fold(most[0], VMAXPS))
	})
}

func exp() {
	function("expAVX2", func() {
		dst, x, sum := base("dst"), base("x"), newTotal(2)
		shift, factor := broadcast(argument(Param("shift"))), broadcast(argument(Param("factor")))
		sweep(length("dst"), len(sum), func(at cursor) {
			at.prefetch(dst, x)
			v := at.load(x)
			VSUBPS(shift, v, v)
			e := exponential(v)
			at.trim(e)
			VADDPS(e, sum[at.vector], sum[at.vector])
			at.store(times(e, factor), dst)
		})
		result("sum", sum.fold())
	})
}

func softmaxGrad() {
	function("softmaxGradAVX2", func() {
		grad, p, mean := base("grad"), base("p"), broadcast(argument(Param("mean")))
		sweep(length("grad"), 2, func(at cursor) {
			v := at.load(grad)
			VSUBPS(mean, v, v)
			at.store(times(v, at.load(p)), grad)
		})
	})
}
