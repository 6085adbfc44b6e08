package cpu

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// negative values are never -0, which is neither more nor less than 0.
func negative(r *rand.Rand) float32 { return -1 - float32(math.Abs(float64(awkward(r)))) }

func TestGreatestTwins(t *testing.T) {
	for n := range 70 {
		compareTwins(t, greatest, greatestGo, []draw{ordinary, wholeOrNotFinite, negative}, func(greatest func([]float32) float32, b *bench) {
			b.keep(greatest(b.operand(n)))
		})
	}
	assert.InDelta(t, -math.MaxFloat32, Greatest([]float32{-infinity, nan}), 0)
}

func TestExpTwins(t *testing.T) {
	type loop = func(dst, x []float32, shift, factor float32) float32
	for n := range 70 {
		compareTwinsBy(t, within(0, 0x1p-21), exp, expGo, []draw{ordinary, negative}, func(exp loop, b *bench) {
			inPlace := b.operand(n)
			b.keep(exp(b.operand(n), b.operand(n), 2, -0.3), exp(inPlace, inPlace, -1, 1))
		})
	}
}

// evenly returns many values from lo to hi.
func evenly(lo, hi float64) []float32 {
	values := make([]float32, 100_001)
	for i := range values {
		values[i] = float32(lo + (hi-lo)*float64(i)/float64(len(values)-1))
	}
	return values
}

func TestExpIsAccurateOverItsWholeRange(t *testing.T) {
	x := evenly(leastExponent, 88)
	got := make([]float32, len(x))
	Exp(got, x, 0, 1)
	for i, v := range x {
		require.InEpsilon(t, math.Exp(float64(v)), got[i], 0x1p-23, "at %v", v)
	}
	edges := []float32{0, leastExponent - 0.001, -100, -math.MaxFloat32, -infinity}
	assert.InDelta(t, 1, Exp(edges, edges, 0, 3), 0)
	assert.Equal(t, []float32{3, 0, 0, 0, 0}, edges)
}

func TestSoftmaxGradTwins(t *testing.T) {
	for n := range 70 {
		compareTwins(t, softmaxGrad, softmaxGradGo, anyValues, func(softmaxGrad func(grad, p []float32, mean float32), b *bench) {
			softmaxGrad(b.operand(n), b.operand(n), 0.3)
		})
	}
}
