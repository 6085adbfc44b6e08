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
		notLess      = 5 // true of NaN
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
