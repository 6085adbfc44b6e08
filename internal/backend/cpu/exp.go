package cpu

import "math"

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

// Each activation here is x times a curve that rises from 0 to 1. In all their loops dst may be an operand.

// saturated is a magnitude at which every curve has reached 0 or 1. To stop there keeps powers of x finite.
const saturated = 128

func saturate(x float32) float64 { return min(max(float64(x), -saturated), saturated) }

// GELU sets dst to x times the standard normal distribution function of x.
func GELU(dst, x []float32) {
	checkLengths(len(dst), len(x))
	gelu(dst, x)
}

// GELUGrad sets dst to dy times the derivative of [GELU] at x.
func GELUGrad(dst, dy, x []float32) {
	checkLengths(len(dst), len(dy), len(x))
	geluGrad(dst, dy, x)
}

func normalCDF(x float64) float64 {
	if x < 0 && -x*x/2 < leastExponent {
		return 0
	}
	return math.Erfc(-x/math.Sqrt2) / 2
}

func geluGo(dst, x []float32) {
	for i, v := range x {
		dst[i] = v * float32(normalCDF(float64(v)))
	}
}

func geluGradGo(dst, dy, x []float32) {
	for i, v := range x {
		v := saturate(v)
		dst[i] = dy[i] * float32(normalCDF(v)+v*flushedExp(-v*v/2)/(math.Sqrt2*math.SqrtPi))
	}
}

// A Swish is the activation x * sigmoid(Linear*x + Cubic*x³). Linear is at least 1, and Cubic at least 0.
type Swish struct{ Linear, Cubic float32 }

// Apply sets dst to the activation of x.
func (s Swish) Apply(dst, x []float32) {
	checkLengths(len(dst), len(x))
	swish(s, dst, x)
}

// Grad sets dst to dy times the activation's derivative at x.
func (s Swish) Grad(dst, dy, x []float32) {
	checkLengths(len(dst), len(dy), len(x))
	swishGrad(s, dst, dy, x)
}

// curve returns the sigmoid and its derivative by x, both from the exponential that cannot overflow.
func (s Swish) curve(x float64) (height, slope float64) {
	linear, cubic := float64(s.Linear), float64(s.Cubic)*x*x
	e := flushedExp(-math.Abs(x) * (linear + cubic))
	height = 1 / (1 + e)
	slope = e * height * height * (linear + 3*cubic)
	if x < 0 {
		height *= e
	}
	return height, slope
}

func swishGo(s Swish, dst, x []float32) {
	for i, v := range x {
		height, _ := s.curve(saturate(v))
		dst[i] = v * float32(height)
	}
}

func swishGradGo(s Swish, dst, dy, x []float32) {
	for i, v := range x {
		v := saturate(v)
		height, slope := s.curve(v)
		dst[i] = dy[i] * float32(height+v*slope)
	}
}
