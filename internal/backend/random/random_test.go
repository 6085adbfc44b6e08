package random

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func draws(s Stream, n int) []float32 {
	values := make([]float32, n)
	s.Uniform(values, 0, -1, 1)
	return values
}

func TestAnyPartCanBeDrawnAlone(t *testing.T) {
	s := New(7, "weight")
	part := make([]float32, 30)
	s.Uniform(part, 41, -1, 1)
	assert.Equal(t, draws(s, 100)[41:71], part)
}

func TestUniformFillsItsRangeEvenly(t *testing.T) {
	const bins, each = 16, 4096
	var counts [bins]float64
	for _, v := range draws(New(0, ""), bins*each) {
		counts[int((float64(v)+1)/2*bins)]++
	}
	for _, count := range counts {
		assert.InDelta(t, each, count, 4*math.Sqrt(each))
	}
}

func TestNormalHasTheRightSharesAndAnyPartAlone(t *testing.T) {
	const n, deviation = 1 << 16, 0.5
	all, part := make([]float32, n), make([]float32, 30)
	New(0, "").Normal(all, 0, deviation)
	New(0, "").Normal(part, 41, deviation)
	assert.Equal(t, all[41:71], part)
	for z, want := range map[float32]float64{-3: 0.00135, -1: 0.15866, 0: 0.5, 2: 0.97725} {
		below := 0.0
		for _, v := range all {
			if v < z*deviation {
				below++
			}
		}
		assert.InDelta(t, want, below/n, 4*math.Sqrt(want*(1-want)/n), "below %v deviations", z)
	}
}

func TestNeighbouringStreamsAreUncorrelated(t *testing.T) {
	const n = 1 << 14
	base := New(1, "a")
	streams := []Stream{base, New(2, "a"), New(1, "b"), base.Split(0), base.Split(1), base.Split(0).Split(1), base.Split(1).Split(0)}
	for i, s := range streams {
		for j, other := range streams[:i] {
			a, b, dot := draws(s, n), draws(other, n), 0.0
			for k := range a {
				dot += float64(a[k] * b[k])
			}
			assert.InDelta(t, 0, 3*dot/n, 4/math.Sqrt(n), "streams %d and %d", i, j)
		}
	}
}
