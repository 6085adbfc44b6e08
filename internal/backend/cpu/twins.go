// Package cpu holds the inner loops of the CPU: single-threaded routines over slices.
//
// Each loop has a twin, in plain Go, that says what it computes and runs anywhere. Assembly replaces it at start-up,
// unless the build has the tag purego. On x86 with AVX2 and FMA that is so for every loop that a step runs, and [Multiply] uses AVX-512
// where there is that; the program in gen generates both. On arm64 it is so for the optimizer's loops, Multiply, and the
// other loops that LoRA and ResNets spend their time in.
// An exported function checks lengths, panicking on a mismatch, and then calls whichever was chosen; the assembly
// checks nothing.
//
// The loops that an optimizer's state passes through (the casts, [Add], [Measure], [Adam] and [SGD]) round
// each operation alike in all versions, so every processor gives the same bits, apart from which NaN
// arithmetic yields. The loops of a model's layers (such as [Multiply], [Groups], [Exp] and [GELU]) fuse
// products, order their sums and approximate functions as suits the processor: their bits depend on that, on
// values and on lengths, but never on addresses.
package cpu

import "fmt"

//go:generate go run -C gen . -part avx2 -out ../avx2_amd64.s
//go:generate go run -C gen . -part norms -out ../norms_amd64.s
//go:generate go run -C gen . -part avx512 -out ../avx512_amd64.s

// The loops that assembly may replace at start-up. Until it does, each is its twin.
var (
	toBFloat16   = toBFloat16Go
	fromBFloat16 = fromBFloat16Go
	toFloat16    = toFloat16Go
	fromFloat16  = fromFloat16Go
	toNF4        = toNF4Go
	fromNF4      = fromNF4Go

	add     = addGo
	measure = measureGo
	deposit = depositGo
	settle  = func() {}
	adam    = adamGo
	amsgrad = amsgradGo
	adam8   = adam8Go
	sgd     = sgdGo

	farthest  = farthestGo
	extend    = extendGo
	copyEach  = copyEachGo
	copyRuns  = copyRunsGo
	transpose = transposeGo
	multiply  = multiplyGo
	transform = transformGo

	pair          = pairGo
	multiplyPairs = multiplyPairsGo

	gate        = gateGo
	addReLU     = addReLUGo
	confine     = confineGo
	raise       = raiseGo
	addAt       = addAtGo
	mul         = mulGo
	scale       = scaleGo
	dot         = dotGo
	rotate      = rotateGo
	greatest    = greatestGo
	exp         = expGo
	softmaxGrad = softmaxGradGo
	gelu        = geluGo
	geluGrad    = geluGradGo
	swish       = swishGo
	swishGrad   = swishGradGo

	moments          = momentsGo
	normalize        = normalizeGo
	gradSums         = gradSumsGo
	inputGrad        = inputGradGo
	channelMoments   = channelMomentsGo
	channelNormalize = channelNormalizeGo
	channelGradSums  = channelGradSumsGo
	channelInputGrad = channelInputGradGo
)

// checkLengths panics unless each of lengths is n.
func checkLengths(n int, lengths ...int) {
	for _, length := range lengths {
		if length != n {
			panicLength(length, n)
		}
	}
}

// panicLength is apart so that checkLengths can be inlined.
//
//go:noinline
func panicLength(got, want int) {
	panic(fmt.Sprintf("cpu: an operand has %d elements, not %d", got, want))
}
