package finetune

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSampleFollowsTheSoftmaxAtItsTemperature(t *testing.T) {
	logits := []float32{float32(math.Inf(-1)), 0, 2 * float32(math.Log(3)), float32(math.Inf(-1))}
	const draws = 4000
	for temperature, want := range map[float64][]float64{0: {0, 0, 1, 0}, 1: {0, 0.1, 0.9, 0}, 2: {0, 0.25, 0.75, 0}} {
		shares := make([]float64, len(logits))
		for i := range uint64(draws) {
			token, err := sample(logits, temperature, i*(math.MaxUint64/draws))
			require.NoError(t, err)
			shares[token] += 1.0 / draws
		}
		assert.InDeltaSlice(t, want, shares, 1e-3, "at %v", temperature)
		assert.Zero(t, shares[0]+shares[3])
	}
	_, err := sample([]float32{1, float32(math.NaN())}, 0, 0)
	assert.ErrorContains(t, err, "not numbers")
}
