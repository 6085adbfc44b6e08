package kernel

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAdamTwins(t *testing.T) {
	for _, limit := range []float32{0.4, infinity} {
		step := Adam{0.7, limit, 0.03, 0.99, 0.1, 0.999, 0.001, 1.3, 1e-8, 0.02}
		for n := range 70 {
			compareTwins(t, adam, adamGo, anyValues, func(adam func(s Adam, w, g, m, v []float32), b *bench) {
				variance := b.operand(n)
				for i, v := range variance {
					variance[i] = max(v, -v)
				}
				adam(step, b.operand(n), b.operand(n), b.operand(n), variance)
			})
		}
	}
}

func TestAdamFollowsItsEquations(t *testing.T) {
	w, g, m, v := []float32{2, 2}, []float32{3, -100}, []float32{1, 1}, []float32{4, 4}
	Adam{
		Scale: 0.5, Limit: 5, L2: 0.25, Shrink: 0.9, Beta1Complement: 0.1, Beta2: 0.75, Beta2Complement: 0.25,
		InvSqrtCorrection2: 3, Eps: 0.5, StepSize: 0.2,
	}.Update(w, g, m, v)
	// The gradients come to 2 and -4.5.
	require.Equal(t, []float32{3, -100}, g)
	require.InDeltaSlice(t, []float32{1.1, 0.45}, m, 1e-6)
	require.Equal(t, []float32{4, 8.0625}, v)
	require.InDeltaSlice(t, []float64{1.8 - 0.2*1.1/6.5, 1.8 - 0.2*0.45/(3*math.Sqrt(8.0625)+0.5)}, w, 1e-6)
}

func TestSGDTwins(t *testing.T) {
	for variant := range 8 {
		step := SGD{0.7, []float32{0.4, infinity}[variant&1], 0.03, 0.9, 0.02, variant&2 != 0}
		for n := range 40 {
			compareTwins(t, sgd, sgdGo, anyValues, func(sgd func(s SGD, w, g, b []float32), b *bench) {
				sgd(step, b.operand(n), b.operand(n), b.operand(n*(variant>>2)))
			})
		}
	}
}

func TestSGDFollowsItsEquations(t *testing.T) {
	for name, c := range map[string]struct {
		nesterov             bool
		velocity, next, want []float32
	}{
		"plain":    {want: []float32{1.5, 3.125}},
		"momentum": {velocity: []float32{2, 2}, next: []float32{3, -3.5}, want: []float32{1.25, 2.875}},
		"nesterov": {nesterov: true, velocity: []float32{2, 2}, next: []float32{3, -3.5}, want: []float32{1.125, 3.5625}},
	} {
		// The gradients come to 2 and -4.5.
		w := []float32{2, 2}
		SGD{Scale: 0.5, Limit: 5, L2: 0.25, Momentum: 0.5, LR: 0.25, Nesterov: c.nesterov}.Update(w, []float32{3, -100}, c.velocity)
		require.Equal(t, c.want, w, name)
		require.Equal(t, c.next, c.velocity, name)
	}
}
