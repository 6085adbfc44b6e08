package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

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

func adam()    { adamLoop(false) }
func amsgrad() { adamLoop(true) }

func adamLoop(amsgrad bool) {
	master, grad, mean, variance := base("master"), base("grad"), base("mean"), base("variance")
	var peak Register
	if amsgrad {
		peak = base("peak")
	}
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

		if amsgrad {
			at.prefetch(peak)
			VMAXPS(at.load(peak), v, v) // the peak, unless v is above it
			at.store(v, peak)
		}

		VSQRTPS(v, v)
		VMULPS(correction, v, v)
		VADDPS(eps, v, v)
		VDIVPS(v, m, m)
		VMULPS(m, stepSize, m)
		VMULPS(shrink, w, w)
		VSUBPS(m, w, w)
		at.store(w, master)
	})
}

func sgd() {
	master, grad, velocity := base("master"), base("grad"), base("velocity")
	prepare, momentum, rate := gradient(), scalar("Momentum"), scalar("LR")
	dampeningComplement := scalar("DampeningComplement")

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
		b, dampened := at.load(velocity), YMM()
		VMULPS(momentum, b, b)
		VMULPS(g, dampeningComplement, dampened)
		VADDPS(dampened, b, b)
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
}
