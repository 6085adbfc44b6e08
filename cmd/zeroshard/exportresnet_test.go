//go:build !race

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExportKeepsAResNetsCountersAndStatistics(t *testing.T) {
	t.Parallel()
	r := attacking(shades(t, 2, "dark", "light"), smallResNet+"--method none --save-every 1").unfinished(t, t.TempDir(), "")
	exported := func(precision string) results {
		out := t.TempDir()
		succeed(t, with("export --precision "+precision, r.dir, "--out", out))
		return results{weights: readFile(t, out, "model.safetensors")}
	}
	assert.True(t, r.sameBits(exported("float32")))
	half := exported("float16")
	assert.Equal(t, 1, half.batchesTracked(t))
	assert.Equal(t, r.tensor(t, "bn1.running_var"), half.tensor(t, "bn1.running_var"))
	assert.Len(t, half.tensor(t, "fc.bias"), 2*2)
}
