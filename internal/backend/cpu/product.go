package cpu

var (
	mul    = mulGo
	scale  = scaleGo
	dot    = dotGo
	rotate = rotateGo
)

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
