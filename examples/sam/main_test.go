package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/testkit/modeltest"
	"github.com/zeroshard/zeroshard/pretrained"
	"github.com/zeroshard/zeroshard/zero"
)

// open returns the network's specs, with the values in a file.
func open(t *testing.T, path string) []zero.Spec {
	t.Helper()
	specs := network.Specs(0)
	file, err := pretrained.OpenWeights(path, specs)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, file.Close()) })
	return specs
}

func values(t *testing.T, spec zero.Spec) []float32 {
	t.Helper()
	n := 1
	for _, size := range spec.Shape {
		n *= size
	}
	all := make([]float32, n)
	require.NoError(t, spec.Init(all, 0))
	return all
}

func TestLossesAndAverageArePyTorchs(t *testing.T) {
	var want struct { // from scripts/examples_fixtures.py
		Batches []batch
		Losses  []float64
	}
	text, err := os.ReadFile("testdata/steps.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &want))
	start, average := open(t, "testdata/start.safetensors"), open(t, "testdata/average.safetensors")
	modeltest.EachPlacement(t, start, config, func(t *testing.T, ranks int, config zero.Config) {
		var losses []float64
		j := job{start, config, want.Batches, filepath.Join(t.TempDir(), "out.safetensors"), func(_ int, loss float64) { losses = append(losses, loss) }}
		require.NoError(t, comm.Run(t.Context(), ranks, j.train))
		assert.InEpsilonSlice(t, want.Losses, losses, 1e-5)
		for i, spec := range open(t, j.out) {
			assert.InDeltaSlice(t, values(t, average[i]), values(t, spec), 2e-6, spec.Name)
		}
	})
}

func TestItLearns(t *testing.T) {
	var losses []float64
	j := job{network.Specs(1), config, draw(100), filepath.Join(t.TempDir(), "out.safetensors"), func(_ int, loss float64) { losses = append(losses, loss) }}
	require.NoError(t, comm.Run(t.Context(), 2, j.train))
	assert.Less(t, losses[99], losses[0]/4)
}
