package random

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func shuffle(s Stream, n int) []int {
	order := make([]int, n)
	for i := range order {
		order[i] = s.Permute(i, n)
	}
	return order
}

// assertEven applies the chi-squared test, at four standard deviations.
func assertEven[K comparable](t *testing.T, counts map[K]float64, bins int, each float64) {
	t.Helper()
	require.Len(t, counts, bins)
	chi2, freedom := 0.0, float64(bins-1)
	for _, count := range counts {
		chi2 += (count - each) * (count - each) / each
	}
	assert.Less(t, chi2, freedom+4*math.Sqrt(2*freedom), "%d bins", bins)
}

func TestPermuteIsABijection(t *testing.T) {
	sizes := []int{1023, 1024, 1025, 4097, 60000}
	for n := range 300 {
		sizes = append(sizes, n)
	}
	for _, n := range sizes {
		for i, x := range slices.Sorted(slices.Values(shuffle(New(uint64(n), ""), n))) {
			require.Equal(t, i, x, "of %d", n)
		}
	}
}

func TestEveryShuffleOfAFewIsAsLikely(t *testing.T) {
	const each = 100
	for n, shuffles := range map[int]int{2: 2, 3: 6, 4: 24, 5: 120} {
		counts := map[string]float64{}
		for epoch := range uint64(shuffles * each) {
			counts[fmt.Sprint(shuffle(New(0, "").Split(epoch), n))]++
		}
		assertEven(t, counts, shuffles, each)
	}
}

func TestNeitherPlaceNorNeighbourPredictsANumber(t *testing.T) {
	const bins, each = 16, 200
	for _, n := range []int{bins * bins * each, 1 << 40, math.MaxInt} {
		s, width := New(3, ""), (n-1)/bins+1
		byPlace, byNeighbour := map[[2]int]float64{}, map[[2]int]float64{}
		for k := range bins * bins * each {
			i := k * (n / (bins * bins * each))
			x, next := s.Permute(i, n), s.Permute((i+1)%n, n)
			byPlace[[2]int{i / width, x / width}]++
			byNeighbour[[2]int{x / width, next / width}]++
		}
		assertEven(t, byPlace, bins*bins, each)
		assertEven(t, byNeighbour, bins*bins, each)
	}
}
