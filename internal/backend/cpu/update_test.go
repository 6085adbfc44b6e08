package cpu

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// magnitudes clears the sign of each value, in place.
func magnitudes(values []float32) []float32 {
	for i, v := range values {
		values[i] = max(v, -v)
	}
	return values
}

func TestAdamTwins(t *testing.T) {
	for _, limit := range []float32{0.4, infinity} {
		step := Adam{0.7, limit, 0.03, 0.99, 0.1, 0.999, 0.001, 1.3, 1e-8, 0.02}
		for n := range 70 {
			compareTwins(t, adam, adamGo, anyValues, func(adam func(s Adam, w, g, m, v []float32), b *bench) {
				adam(step, b.operand(n), b.operand(n), b.operand(n), magnitudes(b.operand(n)))
			})
			compareTwins(t, amsgrad, amsgradGo, anyValues, func(amsgrad func(s Adam, w, g, m, v, p []float32), b *bench) {
				amsgrad(step, b.operand(n), b.operand(n), b.operand(n), magnitudes(b.operand(n)), magnitudes(b.operand(n)))
			})
		}
	}
}

func TestAdamFollowsItsEquations(t *testing.T) {
	w, g, m, v := []float32{2, 2}, []float32{3, -100}, []float32{1, 1}, []float32{4, 4}
	Adam{
		Scale: 0.5, Limit: 5, L2: 0.25, Shrink: 0.9, Beta1Complement: 0.1, Beta2: 0.75, Beta2Complement: 0.25,
		InvSqrtCorrection2: 3, Eps: 0.5, StepSize: 0.2,
	}.Update(w, g, m, v, nil)
	// The gradients come to 2 and -4.5.
	require.Equal(t, []float32{3, -100}, g)
	require.InDeltaSlice(t, []float32{1.1, 0.45}, m, 1e-6)
	require.Equal(t, []float32{4, 8.0625}, v)
	require.InDeltaSlice(t, []float64{1.8 - 0.2*1.1/6.5, 1.8 - 0.2*0.45/(3*math.Sqrt(8.0625)+0.5)}, w, 1e-6)
}

func TestAMSGradFollowsItsEquations(t *testing.T) {
	const n = 3*lanes + 1 // whole vectors, and a rest
	negativeZero := float32(math.Copysign(0, -1))
	step := Adam{Scale: 1, Limit: infinity, Shrink: 1, Beta1Complement: 0.5, Beta2: 0.5, Beta2Complement: 0.5, InvSqrtCorrection2: 1, Eps: 1, StepSize: 1}
	for name, c := range map[string]struct{ g, v, p, nextV, nextP, nextW float32 }{
		"the peak rises": {g: 4, v: 2, p: 4, nextV: 9, nextP: 9, nextW: 1.5},
		"the peak holds": {g: 4, v: 2, p: 49, nextV: 9, nextP: 49, nextW: 1.75},
		"infinity":       {g: 4, v: infinity, p: 49, nextV: infinity, nextP: infinity, nextW: 2},
		"a NaN variance": {g: 4, v: nan, p: 49, nextV: nan, nextP: 49, nextW: 1.75},
		"a NaN peak":     {g: 4, v: 2, p: nan, nextV: 9, nextP: nan, nextW: nan},
		"equal zeros":    {p: negativeZero, nextP: negativeZero, nextW: 2},
	} {
		all := func(value float32) []float32 { return slices.Repeat([]float32{value}, n) }
		w, m, v, p := all(2), all(0), all(c.v), all(c.p)
		step.Update(w, all(c.g), m, v, p)
		for i := range n {
			want, got := []float32{c.nextW, c.g / 2, c.nextV, c.nextP}, []float32{w[i], m[i], v[i], p[i]}
			require.True(t, slices.EqualFunc(want, got, sameValue), "%s, at %d: w, m, v and p are %v, not %v", name, i, got, want)
		}
	}
}

func TestSGDTwins(t *testing.T) {
	for variant := range 16 {
		step := SGD{0.7, []float32{0.4, infinity}[variant&1], 0.03, 0.9, []float32{1, 0.7}[variant>>3], 0.02, variant&2 != 0}
		for n := range 40 {
			compareTwins(t, sgd, sgdGo, anyValues, func(sgd func(s SGD, w, g, b []float32), b *bench) {
				sgd(step, b.operand(n), b.operand(n), b.operand(n*(variant>>2&1)))
			})
		}
	}
}

func TestSGDFollowsItsEquations(t *testing.T) {
	for name, c := range map[string]struct {
		nesterov             bool
		dampening            float32
		velocity, next, want []float32
	}{
		"plain":                      {want: []float32{1.5, 3.125}},
		"momentum":                   {velocity: []float32{2, 2}, next: []float32{3, -3.5}, want: []float32{1.25, 2.875}},
		"nesterov":                   {nesterov: true, velocity: []float32{2, 2}, next: []float32{3, -3.5}, want: []float32{1.125, 3.5625}},
		"dampened":                   {dampening: 0.75, velocity: []float32{2, 2}, next: []float32{1.5, -0.125}, want: []float32{1.625, 2.03125}},
		"dampened, with no velocity": {dampening: 0.75, want: []float32{1.5, 3.125}},
	} {
		// The gradients come to 2 and -4.5.
		w := []float32{2, 2}
		step := SGD{Scale: 0.5, Limit: 5, L2: 0.25, Momentum: 0.5, DampeningComplement: 1 - c.dampening, LR: 0.25, Nesterov: c.nesterov}
		step.Update(w, []float32{3, -100}, c.velocity)
		require.Equal(t, c.want, w, name)
		require.Equal(t, c.next, c.velocity, name)
	}
}
