package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheLossFallsWithCentresOnDisk(t *testing.T) {
	j := job{classes: 40000, width: 32, rate: 0.01, batch: 48, ranks: 2, steps: 12, memory: heap + program + 16, dir: t.TempDir()}
	var out strings.Builder
	require.NoError(t, j.run(&out))
	var losses []float64
	var step, read, written int
	for line := range strings.Lines(out.String()) {
		var loss float64
		_, err := fmt.Sscanf(line, "step %d: loss %f, %d MiB read and %d MiB written", &step, &loss, &read, &written)
		require.NoError(t, err)
		losses = append(losses, loss)
	}
	require.Len(t, losses, j.steps)
	assert.Less(t, losses[j.steps-1], losses[0]/2, "%v", losses)
	assert.Positive(t, read)
}
