package main

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/testkit/modeltest"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/pretrained"
	"github.com/zeroshard/zeroshard/zero"
)

func TestLossesArePyTorchs(t *testing.T) {
	var byModel map[string][][2]float64 // from scripts/examples_fixtures.py
	text, err := os.ReadFile("testdata/losses.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &byModel))
	require.Len(t, byModel, 2)
	for name, want := range byModel {
		require.Greater(t, want[8][1], want[8][0]*1.005, "the attack has no effect")
		model, err := pretrained.OpenLanguageModel(t.Context(), modeltest.Folder(t, "../..", name), pretrained.LanguageOptions{})
		require.NoError(t, err)
		defer model.Close()
		config := zero.Config{Rule: optim.NewAdamW(1e-2), Clip: clip.ByNorm(1)}
		modeltest.EachPlacement(t, model.Specs(), config, func(t *testing.T, ranks int, config zero.Config) {
			var got [][]float64
			j := job{model, config, func(_ int, clean, attacked float64) { got = append(got, []float64{clean, attacked}) }}
			require.NoError(t, comm.Run(t.Context(), ranks, j.train))
			require.Len(t, got, len(want))
			for step := range want {
				assert.InEpsilonSlice(t, want[step][:], got[step], 1e-4, "%s, step %d", name, step+1)
			}
		})
	}
}
