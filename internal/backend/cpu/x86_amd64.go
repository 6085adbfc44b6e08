//go:build !purego

package cpu

import "golang.org/x/sys/cpu"

// Package cpu does not report F16C, which is older than both of these on every maker's processors.
var hasAVX2 = cpu.X86.HasAVX2 && cpu.X86.HasFMA
var hasAVX512 = hasAVX2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ

func init() {
	if !hasAVX2 {
		return
	}
	toBFloat16, fromBFloat16 = toBFloat16AVX2, fromBFloat16AVX2
	toFloat16, fromFloat16 = toFloat16AVX2, fromFloat16AVX2
	add, measure, deposit, settle = addAVX2, measureAVX2, depositAVX2, settleAVX2
	adam, amsgrad, adam8, sgd = adamAVX2, amsgradAVX2, adam8AVX2, sgdAVX2
	toNF4, fromNF4 = toNF4AVX2, fromNF4AVX2
	copyEach, copyRuns, transpose = copyEachAVX2, copyRunsAVX2, transposeAVX2
	farthest, extend, multiply = farthestAVX2, extendAVX2, multiplyAVX2
	if hasAVX512 {
		multiply = multiplyAVX512
	}
	if multipliesPairs = hasAVX512 && cpu.X86.HasAVX512BF16; multipliesPairs {
		multiplyPairs = multiplyPairsAVX512
	}
	transform, pair = transformAVX2, pairAVX2
	gate, addReLU, confine = gateAVX2, addReLUAVX2, confineAVX2
	raise, addAt = raiseAVX2, addAtAVX2
	mul, scale, dot, rotate = mulAVX2, scaleAVX2, dotAVX2, rotateAVX2
	greatest, exp, softmaxGrad = greatestAVX2, expAVX2, softmaxGradAVX2
	gelu, geluGrad, swish, swishGrad = geluAVX2, geluGradAVX2, swishAVX2, swishGradAVX2
	vectorNorms = true
	moments, normalize, gradSums, inputGrad = momentsAVX2, normalizeAVX2, gradSumsAVX2, inputGradAVX2
	channelMoments, channelNormalize = channelMomentsAVX2, channelNormalizeAVX2
	channelGradSums, channelInputGrad = channelGradSumsAVX2, channelInputGradAVX2
}

func toBFloat16AVX2(dst []uint16, src []float32)
func fromBFloat16AVX2(dst []float32, src []uint16)
func toFloat16AVX2(dst []uint16, src []float32)
func fromFloat16AVX2(dst []float32, src []uint16)
func toNF4AVX2(dst []byte, src []float32, bounds *[15]float32)
func fromNF4AVX2(dst []float32, src []byte, levels *[16]float32)

func addAVX2(dst, a, b []float32)
func measureAVX2(squares []float64, values []float32) (largest uint32)

// depositAVX2 takes a dst that starts on a vector's boundary.
//
//go:noescape
func depositAVX2(dst []float32, squares []float64, values []float32) (largest uint32)
func settleAVX2()

func adamAVX2(s Adam, master, grad, mean, variance []float32)
func amsgradAVX2(s Adam, master, grad, mean, variance, peak []float32)
func adam8AVX2(s Adam8, master, grad []float32, mean, variance []byte)
func sgdAVX2(s SGD, master, grad, velocity []float32)

func farthestAVX2(offsets []int) (far uint)
func extendAVX2(table []int, n, stride int)
func copyEachAVX2(dst, src Matrix)
func copyRunsAVX2(dst, src Matrix, width int)
func transposeAVX2(dst []float32, dstRows []int, src []float32, srcRows []int)
func multiplyAVX2(p Product, width, perTile int)
func pairAVX2(dst []float32, first, second []uint16)
func transformAVX2(t int, dst, src Matrix)

func gateAVX2(dst, values, control []float32)
func addReLUAVX2(dst, a, b []float32)
func confineAVX2(dst, values []float32, lo, hi float32)

func raiseAVX2(best []float32, places []int32, values []float32, place int32)
func addAtAVX2(sums []float32, places []int32, values []float32, place int32)

func mulAVX2(dst, a, b []float32)
func scaleAVX2(dst, x []float32, factor float32)
func dotAVX2(a, b []float32) (sum float32)
func rotateAVX2(dst, x, cos, sin []float32)

func greatestAVX2(x []float32) (most float32)
func expAVX2(dst, x []float32, shift, factor float32) (sum float32)
func softmaxGradAVX2(grad, p []float32, mean float32)

func geluAVX2(dst, x []float32)
func geluGradAVX2(dst, dy, x []float32)
func swishAVX2(s Swish, dst, x []float32)
func swishGradAVX2(s Swish, dst, dy, x []float32)

func momentsAVX2(x []float32, center float32) (sum, squares float32)

func normalizeAVX2(s Groups, y, x Values, weight, bias []float32)
func gradSumsAVX2(s Groups, sums, dweight, dbias []float32, dy, x Values, weight []float32)
func inputGradAVX2(s Groups, dx, dy, x Values, weight, means []float32)

func channelMomentsAVX2(s Channels, sum, squares []float32, x Values)
func channelNormalizeAVX2(s Channels, y, x Values, scale, shift []float32)
func channelGradSumsAVX2(s Channels, sum, dot []float32, dy, x Values)
func channelInputGradAVX2(s Channels, dx, dy, x Values, scale, offset, slope []float32)

// multiplyAVX512 has the bits of multiplyAVX2. Wider vectors do little for the other loops, which wait for memory.
func multiplyAVX512(p Product, width, perTile int)
func multiplyPairsAVX512(p Product, width, perTile int)
