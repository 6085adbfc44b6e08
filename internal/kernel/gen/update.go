package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// scalar broadcasts a field of the rule.
func scalar(name string) VecVirtual { return broadcast(argument(Param("s").Field(name))) }

// gradient loads the scalars that both rules start with, and returns what emits
// g = clamp(g*Scale, -Limit, Limit) + L2*w.
func gradient() func(g, w VecVirtual) {
	scale, upper, l2, lower := scalar("Scale"), scalar("Limit"), scalar("L2"), constant(1<<31)
	VXORPS(upper, lower, lower)
	return func(g, w VecVirtual) {
		decay := YMM()
		VMULPS(scale, g, g)
		// Given a NaN, these return their first operand.
		VMINPS(g, upper, g)
		VMAXPS(g, lower, g)
		VMULPS(w, l2, decay)
		VADDPS(decay, g, g)
	}
}

func adam() {
	function("adamAVX2", func() {
		master, grad, mean, variance := base("master"), base("grad"), base("mean"), base("variance")
		prepare := gradient()
		beta1Complement, beta2, beta2Complement := scalar("Beta1Complement"), scalar("Beta2"), scalar("Beta2Complement")
		correction, eps := scalar("InvSqrtCorrection2"), scalar("Eps")
		shrink, stepSize := scalar("Shrink"), scalar("StepSize")
		sweep(length("master"), 2, func(at cursor) {
			at.prefetch(master, grad, mean, variance)
			g, w := at.load(grad), at.load(master)
			prepare(g, w)

			v, square := at.load(variance), YMM()
			VMULPS(beta2, v, v)
			VMULPS(g, beta2Complement, square)
			VMULPS(g, square, square)
			VADDPS(square, v, v)
			at.store(v, variance)

			m := at.load(mean)
			VSUBPS(m, g, g)
			VMULPS(beta1Complement, g, g)
			VADDPS(g, m, m)
			at.store(m, mean)

			VSQRTPS(v, v)
			VMULPS(correction, v, v)
			VADDPS(eps, v, v)
			VDIVPS(v, m, m)
			VMULPS(m, stepSize, m)
			VMULPS(shrink, w, w)
			VSUBPS(m, w, w)
			at.store(w, master)
		})
	})
}

func sgd() {
	function("sgdAVX2", func() {
		master, grad, velocity := base("master"), base("grad"), base("velocity")
		prepare, momentum, rate := gradient(), scalar("Momentum"), scalar("LR")

		// descend emits a loop that steps against whatever direction makes of the gradient.
		descend := func(direction func(at cursor, g VecVirtual) VecVirtual) func() {
			return func() {
				sweep(length("master"), 2, func(at cursor) {
					at.prefetch(master, grad)
					g, w := at.load(grad), at.load(master)
					prepare(g, w)
					VMULPS(direction(at, g), rate, g)
					VSUBPS(g, w, w)
					at.store(w, master)
				})
			}
		}
		plain := func(_ cursor, g VecVirtual) VecVirtual { return g }
		heavyBall := func(at cursor, g VecVirtual) VecVirtual {
			at.prefetch(velocity)
			b := at.load(velocity)
			VMULPS(momentum, b, b)
			VADDPS(g, b, b)
			at.store(b, velocity)
			return b
		}
		nesterov := func(at cursor, g VecVirtual) VecVirtual {
			b := heavyBall(at, g)
			VMULPS(b, momentum, b)
			VADDPS(b, g, b)
			return b
		}
		branch(length("velocity"), U8(0), descend(plain), func() {
			branch(Load(Param("s").Field("Nesterov"), GP64()), U8(0), descend(heavyBall), descend(nesterov))
		})
	})
}
