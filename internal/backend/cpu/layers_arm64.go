//go:build !purego

package cpu

import "math"

// The loops of a model's layers that would otherwise take over 2% of a step of LoRA or of a ResNet.
func init() {
	copyRuns, transpose, transform, fromNF4 = copyRunsNEON, transposeNEON, transformNEON, fromNF4NEON
	mul, gate, addReLU = withTail(mulVectors, mulGo), withTail(gateVectors, gateGo), withTail(addReLUVectors, addReLUGo)
	scale, softmaxGrad, greatest = scaleNEON, softmaxGradNEON, greatestNEON
	exp, swish, swishGrad = expNEON, swishNEON, swishGradNEON
	channelMoments, channelNormalize = channelMomentsNEON, channelNormalizeNEON
	channelGradSums, channelInputGrad = channelGradSumsNEON, channelInputGradNEON
}

const neonLanes = 4

// inVectors returns how many of some values fill whole vectors.
func inVectors(values []float32) int { return len(values) - len(values)%neonLanes }

func scaleNEON(dst, x []float32, factor float32) {
	n := inVectors(dst)
	scaleVectors(dst[:n], x, factor)
	scaleGo(dst[n:], x[n:], factor)
}

func softmaxGradNEON(grad, p []float32, mean float32) {
	n := inVectors(grad)
	softmaxGradVectors(grad[:n], p, mean)
	softmaxGradGo(grad[n:], p[n:], mean)
}

func greatestNEON(x []float32) float32 {
	n := inVectors(x)
	return greatestVectors(x[:n], greatestGo(x[n:]))
}

// padded returns the last few values as one vector, whose other lanes have an exponential of zero. The twins approximate
// otherwise, and a value's bits must not depend on its place.
func padded(values []float32) (vector [neonLanes]float32) {
	for i := copy(vector[:], values[inVectors(values):]); i < neonLanes; i++ {
		vector[i] = float32(math.Inf(-1))
	}
	return vector
}

func expNEON(dst, x []float32, shift, factor float32) float32 {
	n, last := inVectors(dst), padded(x)
	sum := expVectors(dst[:n], x, shift, factor)
	if n < len(dst) {
		sum += expVectors(last[:], last[:], shift, factor)
		copy(dst[n:], last[:])
	}
	return sum
}

func swishNEON(s Swish, dst, x []float32) {
	n, last := inVectors(dst), padded(x)
	swishVectors(s, dst[:n], x)
	swishVectors(s, last[:], last[:])
	copy(dst[n:], last[:])
}

func swishGradNEON(s Swish, dst, dy, x []float32) {
	n, lastGrad, last := inVectors(dst), padded(dy), padded(x)
	swishGradVectors(s, dst[:n], dy, x)
	swishGradVectors(s, last[:], lastGrad[:], last[:])
	copy(dst[n:], last[:])
}

func transformNEON(t int, dst, src Matrix) {
	transformSquares(t, len(bases[t]), len(bases[t][0]), dst, src)
}

// forChannels returns the vector loop if the channels come last and fill whole vectors, as a ResNet's do, and otherwise its twin.
func forChannels[Loop any](s Channels, vectors, twin Loop) Loop {
	if s.Spatial == 1 && s.size() > 0 && len(s.Mean)%neonLanes == 0 {
		return vectors
	}
	return twin
}

func channelMomentsNEON(s Channels, sum, squares []float32, x Values) {
	forChannels(s, channelMomentsVectors, channelMomentsGo)(s, sum, squares, x)
}

func channelNormalizeNEON(s Channels, y, x Values, scale, shift []float32) {
	forChannels(s, channelNormalizeVectors, channelNormalizeGo)(s, y, x, scale, shift)
}

func channelGradSumsNEON(s Channels, sum, dot []float32, dy, x Values) {
	forChannels(s, channelGradSumsVectors, channelGradSumsGo)(s, sum, dot, dy, x)
}

func channelInputGradNEON(s Channels, dx, dy, x Values, scale, offset, slope []float32) {
	forChannels(s, channelInputGradVectors, channelInputGradGo)(s, dx, dy, x, scale, offset, slope)
}

func copyRunsNEON(dst, src Matrix, width int)
func transposeNEON(dst []float32, dstRows []int, src []float32, srcRows []int)
func fromNF4NEON(dst []float32, src []byte, levels *[16]float32)

// transformSquares takes the sides of the squares that the transform goes to and from.
func transformSquares(t, to, from int, dst, src Matrix)

func mulVectors(dst, a, b []float32)
func gateVectors(dst, a, b []float32)
func addReLUVectors(dst, a, b []float32)
func scaleVectors(dst, x []float32, factor float32)
func softmaxGradVectors(grad, p []float32, mean float32)
func greatestVectors(x []float32, least float32) (most float32)

//go:noescape
func expVectors(dst, x []float32, shift, factor float32) (sum float32)

//go:noescape
func swishVectors(s Swish, dst, x []float32)

//go:noescape
func swishGradVectors(s Swish, dst, dy, x []float32)

func channelMomentsVectors(s Channels, sum, squares []float32, x Values)
func channelNormalizeVectors(s Channels, y, x Values, scale, shift []float32)
func channelGradSumsVectors(s Channels, sum, dot []float32, dy, x Values)
func channelInputGradVectors(s Channels, dx, dy, x Values, scale, offset, slope []float32)
