package cpu

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

var swishes = []Swish{{Linear: 1}, {Linear: 1.6, Cubic: 0.07}}

// sameCurve allows a few roundings of 1, the height of a curve.
var sameCurve = within(0x1p-22, 0x1p-22)

func TestGELUTwins(t *testing.T) {
	for n := range 40 {
		compareTwinsBy(t, sameCurve, gelu, geluGo, anyValues, func(gelu func(dst, x []float32), b *bench) {
			gelu(b.operand(n), b.operand(n))
		})
		compareTwinsBy(t, sameCurve, geluGrad, geluGradGo, anyValues, func(grad func(dst, dy, x []float32), b *bench) {
			grad(b.operand(n), bounded(b.operand(n)), b.operand(n))
		})
	}
}

func TestSwishTwins(t *testing.T) {
	for n := range 40 {
		s := swishes[n%len(swishes)]
		compareTwinsBy(t, sameCurve, swish, swishGo, anyValues, func(swish func(s Swish, dst, x []float32), b *bench) {
			swish(s, b.operand(n), b.operand(n))
		})
		compareTwinsBy(t, sameCurve, swishGrad, swishGradGo, anyValues, func(grad func(s Swish, dst, dy, x []float32), b *bench) {
			grad(s, b.operand(n), bounded(b.operand(n)), b.operand(n))
		})
	}
}

// bounded keeps gradients from magnifying an absolute error.
func bounded(dy []float32) []float32 {
	Confine(dy, dy, -1, 1)
	return dy
}

// requireActivation compares loops with x * curve(x) and its derivative, in the middle and far into the tails.
func requireActivation(t *testing.T, apply func(dst, x []float32), grad func(dst, dy, x []float32), curve func(float64) float64) {
	t.Helper()
	const step = 1e-5
	f := func(x float64) float64 { return x * curve(x) }
	x := slices.Concat(evenly(-8, 8), evenly(-200, 200))
	y, dx := make([]float32, len(x)), slices.Repeat([]float32{1}, len(x))
	apply(y, x)
	grad(dx, dx, x)
	for i, v := range x {
		at := float64(v)
		// In the tails a rounding of the exponent is a relative error as large as the exponent.
		near := within(1e-25, 0x1p-22*(2-math.Log(max(curve(at), 1e-30))))
		if want := float32(f(at)); !near(want, y[i]) {
			require.Failf(t, "wrong value", "at %v: %v, not %v", v, y[i], want)
		}
		if want := float32((f(at+step) - f(at-step)) / (2 * step)); !sameCurve(want, dx[i]) {
			require.Failf(t, "wrong derivative", "at %v: %v, not %v", v, dx[i], want)
		}
	}
}

func TestActivationsMatchTheirDefinitions(t *testing.T) {
	requireActivation(t, GELU, GELUGrad, func(x float64) float64 { return math.Erfc(-x/math.Sqrt2) / 2 })
	for _, s := range swishes {
		requireActivation(t, s.Apply, s.Grad, func(x float64) float64 {
			return 1 / (1 + math.Exp(-float64(s.Linear)*x-float64(s.Cubic)*x*x*x))
		})
	}
}
