package main

import (
	"fmt"
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// leastExponent is package cpu's.
const leastExponent = -64

var numbers = map[uint32]Mem{}

// number loads a constant into each lane. The loops here need more of them than there are registers.
func number(value float32) VecVirtual {
	bits := math.Float32bits(value)
	if _, ok := numbers[bits]; !ok {
		numbers[bits] = ConstData(fmt.Sprintf("x%08x", bits), U32(bits))
	}
	return broadcast(numbers[bits])
}

// times returns a * b in a new vector.
func times(a, b VecVirtual) VecVirtual {
	v := YMM()
	VMULPS(a, b, v)
	return v
}

// polynomial takes its coefficients from the constant term up.
func polynomial(x VecVirtual, coefficients ...float32) VecVirtual {
	last := len(coefficients) - 1
	sum := number(coefficients[last])
	for _, c := range slices.Backward(coefficients[:last]) {
		VFMADD213PS(number(c), x, sum)
	}
	return sum
}

// exponential returns flushedExp(x), and overwrites x. It splits x into n*ln(2) + r, and multiplies 2ⁿ by
// the polynomial that strays least from exp(r): by a relative 4e-9.
func exponential(x VecVirtual) VecVirtual {
	const (
		fractionBits = 23
		// A sum with this is rounded to a whole number, whose last bits are the exponent field of 2ⁿ.
		rounder = 3<<(fractionBits-1) + 127
		ln2High = 355.0 / 512 // short enough for its product with n to be exact
	)
	kept, power, n := YMM(), number(rounder), YMM()
	VCMPPS(U8(notLess), number(leastExponent), x, kept)
	VFMADD231PS(number(math.Log2E), x, power)
	VSUBPS(number(rounder), power, n)
	VFNMADD231PS(number(ln2High), n, x)
	VFNMADD231PS(number(math.Ln2-ln2High), n, x)
	VPSLLD(U8(fractionBits), power, power)
	e := times(power, polynomial(x, 1, 1, 0.49999994, 0.16666521, 0.04166839, 0.00836874, 0.0013814574))
	VANDPS(kept, e, e)
	return e
}

func greatest() {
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
}

func exp() {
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
}

func softmaxGrad() {
	grad, p, mean := base("grad"), base("p"), broadcast(argument(Param("mean")))
	sweep(length("grad"), 2, func(at cursor) {
		v := at.load(grad)
		VSUBPS(mean, v, v)
		at.store(times(v, at.load(p)), grad)
	})
}

// saturated is package cpu's.
const saturated = 128

// A curve rises from 0 to 1, symmetrically about its middle. Given a magnitude, it emits its height at minus
// that, where no precision is lost to the 1, and returns a function that emits its slope there.
type curve func(magnitude VecVirtual) (tail VecVirtual, slope func() VecVirtual)

func gelu()      { activation(normal) }
func geluGrad()  { activationGrad(normal) }
func swish()     { activation(sigmoid) }
func swishGrad() { activationGrad(sigmoid) }

// activation emits the loop for x times a curve.
func activation(c curve) {
	dst, x := base("dst"), base("x")
	sweep(length("dst"), 1, func(at cursor) {
		at.prefetch(dst, x)
		v := at.load(x)
		tail, _ := c(magnitude(v))
		at.store(times(v, mirror(tail, v)), dst)
	})
}

func activationGrad(c curve) {
	dst, dy, x := base("dst"), base("dy"), base("x")
	sweep(length("dst"), 1, func(at cursor) {
		at.prefetch(dst, dy, x)
		v := at.load(x)
		m := magnitude(v)
		derivative, slope := c(m)
		VFNMADD231PS(slope(), m, derivative)
		at.store(times(at.load(dy), mirror(derivative, v)), dst)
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
	cubic, rate := times(m, scalar("Cubic")), scalar("Linear")
	VFNMSUB231PS(cubic, m, rate)
	e := exponential(times(m, rate))
	head := overOnePlus(e)
	tail = times(e, head)
	return tail, func() VecVirtual {
		steepness := scalar("Linear")
		VFMADD231PS(times(cubic, number(3)), m, steepness)
		return times(times(steepness, head), tail)
	}
}
