package cpu

import "math"

var (
	greatest    = greatestGo
	exp         = expGo
	softmaxGrad = softmaxGradGo
)

// leastExponent is where the loops take an exponential for zero. Beside the 1 that it is summed with it is
// nothing, and its products would soon be subnormal, which some processors are very slow at.
const leastExponent = -64

func flushedExp(x float64) float64 {
	if x < leastExponent {
		return 0
	}
	return math.Exp(x)
}

// Greatest returns the shift that keeps the exponentials of x from overflowing: its greatest value that is
// not NaN, and at least -math.MaxFloat32, so that a value of -Inf has an exponential of zero in any company.
func Greatest(x []float32) float32 { return greatest(x) }

func greatestGo(x []float32) (most float32) {
	most = -math.MaxFloat32
	for _, v := range x {
		most = Choose(v > most, v, most)
	}
	return most
}

// Exp sets dst, which may be x, to exp(x - shift) * factor, and returns the sum of the exponentials themselves.
// No value may exceed shift by more than 88.
func Exp(dst, x []float32, shift, factor float32) float32 {
	checkLengths(len(dst), len(x))
	return exp(dst, x, shift, factor)
}

func expGo(dst, x []float32, shift, factor float32) (sum float32) {
	var total float64
	for i, v := range x {
		e := flushedExp(float64(v - shift))
		dst[i], total = float32(e)*factor, total+e
	}
	return float32(total)
}

// SoftmaxGrad turns the gradient of a softmax's result p into that of its input: it sets grad to
// (grad - mean) * p, where mean is the sum of grad * p over the softmax's whole row.
func SoftmaxGrad(grad, p []float32, mean float32) {
	checkLengths(len(grad), len(p))
	softmaxGrad(grad, p, mean)
}

func softmaxGradGo(grad, p []float32, mean float32) {
	for i, v := range p {
		grad[i] = (grad[i] - mean) * v
	}
}
