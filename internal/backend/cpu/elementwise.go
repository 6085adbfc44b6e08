package cpu

import "math"

// Mul sets dst to a * b. It may be either of them.
func Mul(dst, a, b []float32) {
	checkLengths(len(dst), len(a), len(b))
	mul(dst, a, b)
}

func mulGo(dst, a, b []float32) {
	for i := range dst {
		dst[i] = a[i] * b[i]
	}
}

// Scale sets dst, which may be x, to x * factor.
func Scale(dst, x []float32, factor float32) {
	checkLengths(len(dst), len(x))
	scale(dst, x, factor)
}

func scaleGo(dst, x []float32, factor float32) {
	for i, v := range x {
		dst[i] = v * factor
	}
}

// Dot returns the sum of a * b.
func Dot(a, b []float32) float32 {
	checkLengths(len(a), len(b))
	return dot(a, b)
}

func dotGo(a, b []float32) (sum float32) {
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}

// Rotate sets dst to x with pairs of values turned by the angles whose cosines and sines are given.
// Pair i is value i of the first half of x, and value i of the second.
func Rotate(dst, x, cos, sin []float32) {
	checkLengths(len(cos), len(sin))
	checkLengths(2*len(cos), len(dst), len(x))
	rotate(dst, x, cos, sin)
}

func rotateGo(dst, x, cos, sin []float32) {
	for i, c := range cos {
		j := i + len(cos)
		dst[i], dst[j] = float32(x[i]*c)-float32(x[j]*sin[i]), float32(x[j]*c)+float32(x[i]*sin[i])
	}
}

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

// Raise replaces each of best by the same element of values if that is greater, and then sets that element of
// places to place. NaN is the greatest value, so that no maximum hides one.
func Raise(best []float32, places []int32, values []float32, place int32) {
	checkLengths(len(best), len(places), len(values))
	raise(best, places, values, place)
}

func raiseGo(best []float32, places []int32, values []float32, place int32) {
	for i, v := range values {
		if !(v <= best[i]) && best[i] == best[i] {
			best[i], places[i] = v, place
		}
	}
}

// AddAt adds to sums those of values whose element of places is place, and zero for the others.
// It is the gradient of [Raise].
func AddAt(sums []float32, places []int32, values []float32, place int32) {
	checkLengths(len(sums), len(places), len(values))
	addAt(sums, places, values, place)
}

func addAtGo(sums []float32, places []int32, values []float32, place int32) {
	for i, v := range values {
		sums[i] += Choose(places[i] == place, v, 0)
	}
}
