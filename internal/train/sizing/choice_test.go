package sizing

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLeanestHasTheSmallestChunksAndTheHighestRecomputeLevel(t *testing.T) {
	assert.Equal(t, Choice{0, 1}, Leanest([]Choice{{0, 1}, {0, 0}}))
	assert.Equal(t, Choice{40, 2}, Leanest([]Choice{{0, 0}, {90, 2}, {40, 2}, {0, 1}}))
}
