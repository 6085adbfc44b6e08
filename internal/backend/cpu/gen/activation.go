package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/reg"
)

// saturated is package cpu's.
const saturated = 128

// A curve rises from 0 to 1, symmetrically about its middle. Given a magnitude, it emits its height at minus
// that, where no precision is lost to the 1, and returns a function that emits its slope there.
type curve func(magnitude VecVirtual) (tail VecVirtual, slope func() VecVirtual)

func activations() {
	activation("gelu", normal)
	activation("swish", sigmoid)
}

// activation emits the loop for x times a curve, and the loop for its gradient.
func activation(name string, c curve) {
	function(name+"AVX2", func() {
		dst, x := base("dst"), base("x")
		sweep(length("dst"), 1, func(at cursor) {
			at.prefetch(dst, x)
			v := at.load(x)
			tail, _ := c(magnitude(v))
			at.store(times(v, mirror(tail, v)), dst)
		})
	})
	function(name+"GradAVX2", func() {
		dst, dy, x := base("dst"), base("dy"), base("x")
		sweep(length("dst"), 1, func(at cursor) {
			at.prefetch(dst, dy, x)
			v := at.load(x)
			m := magnitude(v)
			derivative, slope := c(m)
			VFNMADD231PS(slope(), m, derivative)
			at.store(times(at.load(dy), mirror(derivative, v)), dst)
		})
	})
}

// magnitude returns the lesser of |x| and saturated. NaN stays NaN.
func magnitude(x VecVirtual) VecVirtual {
	m := number(float32(math.Copysign(0, -1)))
	VANDNPS(x, m, m)
	VMINPS(m, number(saturated), m)
	return m
}

// mirror returns tail where x is negative, and 1 - tail elsewhere.
func mirror(tail, x VecVirtual) VecVirtual {
	v := number(1)
	VSUBPS(tail, v, v)
	VBLENDVPS(x, tail, v, v)
	return v
}

// overOnePlus returns 1 / (1 + x).
func overOnePlus(x VecVirtual) VecVirtual {
	one, v := number(1), YMM()
	VADDPS(x, one, v)
	VDIVPS(v, one, v)
	return v
}

// normal takes the tail as exp(-m²/2) times a polynomial in 1 / (1 + 5m/16), which was fitted for the least
// relative error wherever the exponential is not flushed: 6e-8.
func normal(m VecVirtual) (tail VecVirtual, slope func() VecVirtual) {
	t := overOnePlus(times(m, number(5.0/16)))
	e := exponential(times(m, times(m, number(-0.5))))
	ratio := polynomial(t, 0.12460668, 0.12590387, 0.10217353, 0.13604689, -0.07936943, 0.2525523, -0.23692298, 0.08559112, -0.010581956)
	return times(times(ratio, t), e), func() VecVirtual { return times(e, number(1/(math.Sqrt2*math.SqrtPi))) }
}

func sigmoid(m VecVirtual) (tail VecVirtual, slope func() VecVirtual) {
	coefficient := func(name string) VecVirtual { return broadcast(argument(Param("s").Field(name))) }
	cubic, rate := times(m, coefficient("Cubic")), coefficient("Linear")
	VFNMSUB231PS(cubic, m, rate)
	e := exponential(times(m, rate))
	head := overOnePlus(e)
	tail = times(e, head)
	return tail, func() VecVirtual {
		steepness := coefficient("Linear")
		VFMADD231PS(times(cubic, number(3)), m, steepness)
		return times(times(steepness, head), tail)
	}
}
