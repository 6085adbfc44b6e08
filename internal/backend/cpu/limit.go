package cpu

import "math"

var (
	gate    = gateGo
	addReLU = addReLUGo
	confine = confineGo
)

// Gate sets dst to 0 where control is at most 0, and to values elsewhere, which includes where it is NaN.
// That is both ReLU and its gradient.
func Gate(dst, values, control []float32) {
	checkLengths(len(dst), len(values), len(control))
	gate(dst, values, control)
}

func gateGo(dst, values, control []float32) {
	values = values[:len(dst)]
	for i, c := range control[:len(dst)] {
		dst[i] = Choose(c <= 0, 0, values[i])
	}
}

// AddReLU sets dst to a + b, or to 0 where that is at most 0.
func AddReLU(dst, a, b []float32) {
	checkLengths(len(dst), len(a), len(b))
	addReLU(dst, a, b)
}

func addReLUGo(dst, a, b []float32) {
	for i := range dst {
		sum := a[i] + b[i]
		dst[i] = Choose(sum <= 0, 0, sum)
	}
}

// Confine sets dst to values, limited to the range from lo to hi. NaN stays NaN.
func Confine(dst, values []float32, lo, hi float32) {
	checkLengths(len(dst), len(values))
	confine(dst, values, lo, hi)
}

func confineGo(dst, values []float32, lo, hi float32) {
	for i, v := range values[:len(dst)] {
		v = Choose(v < lo, lo, v)
		dst[i] = Choose(v > hi, hi, v)
	}
}

// Choose returns yes or no. It chooses among integers, which compiles to a conditional move: a choice among
// floats is a branch, and the signs of activations and gradients defeat any predictor.
func Choose(condition bool, yes, no float32) float32 {
	chosen, other := math.Float32bits(no), math.Float32bits(yes)
	if condition {
		chosen = other
	}
	return math.Float32frombits(chosen)
}

// FiniteSign returns -1, 0 or 1, without a branch. It gives 0 for NaN and infinities: a gradient that overflowed
// says nothing of direction.
func FiniteSign(v float32) float32 {
	const one, largest = 0x3f800000, 0x7f7fffff
	bits := math.Float32bits(v)
	return Choose(bits&^signBit-1 >= largest, 0, math.Float32frombits(bits&signBit|one)) // zero wraps around
}
