package train

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/zero"
)

// samplesByStep joins the ranks' passes, in the order of their places in the step.
func samplesByStep(t require.TestingT, s Settings, samples int) (steps [][]int) {
	ranks := make([][]Step, s.Ranks)
	for rank := range ranks {
		ranks[rank] = slices.Collect(s.Plan(samples, Position{}).For(rank))
	}
	for i, step := range ranks[0] {
		var joined []int
		for pass := range step.Passes {
			for _, own := range ranks {
				require.Len(t, own[i].Passes, len(step.Passes))
				require.LessOrEqual(t, len(own[i].Passes[pass]), s.Batch)
				joined = append(joined, own[i].Passes[pass]...)
			}
		}
		require.Len(t, joined, step.Samples)
		steps = append(steps, joined)
	}
	return steps
}

func TestSamplesDependOnTheProductAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		small := rapid.IntRange(1, 4)
		split := Settings{
			Epochs: 2, Seed: rapid.Uint64().Draw(t, "seed"),
			Ranks: small.Draw(t, "ranks"), Batch: small.Draw(t, "batch"), Accumulate: small.Draw(t, "accumulate"),
		}
		whole := Settings{Epochs: 2, Seed: split.Seed, Ranks: 1, Batch: split.Ranks * split.Batch * split.Accumulate, Accumulate: 1}
		samples := rapid.IntRange(1, 100).Draw(t, "samples")
		assert.Equal(t, samplesByStep(t, whole, samples), samplesByStep(t, split, samples))
	})
}

func TestEachEpochIsANewOrderOfAllSamples(t *testing.T) {
	s := Settings{Epochs: 2, Ranks: 2, Batch: 3, Accumulate: 1}
	steps := samplesByStep(t, s, 10)
	require.Len(t, steps, 4)
	first, second := slices.Concat(steps[:2]...), slices.Concat(steps[2:]...)
	assert.ElementsMatch(t, []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, first)
	assert.ElementsMatch(t, first, second)
	assert.NotEqual(t, first, second)

	s.Seed++
	assert.NotEqual(t, steps, samplesByStep(t, s, 10))
}

func TestStepsCutsThePlanShort(t *testing.T) {
	var ends []bool
	for step := range (Settings{Epochs: 9, Steps: 4, Ranks: 1, Batch: 2, Accumulate: 1}).Plan(5, Position{}).For(0) {
		ends = append(ends, step.EndsEpoch)
	}
	assert.Equal(t, []bool{false, false, true, false}, ends)
}

func TestSchedules(t *testing.T) {
	for _, c := range []struct {
		settings Settings
		want     []float64
	}{
		{Settings{Schedule: "constant", Warmup: 2}, []float64{0, 4, 8, 8}},
		{Settings{Schedule: "cyclic", Warmup: 0.4, LRMin: 2}, []float64{2, 5, 8, 6, 4}},
		{Settings{Schedule: "linear", Warmup: 1}, []float64{0, 8, 6, 4, 2}},
		{Settings{Schedule: "cosine"}, []float64{8, 6, 2}},
		{Settings{Schedule: "multistep"}, []float64{8, 8, 0.8, 0.08}},
		{Settings{Schedule: "multistep", LRMin: 0.5}, []float64{8, 8, 0.8, 0.5}},
		{Settings{Schedule: "cosine", Warmup: 4}, []float64{0, 2, 4, 6}},
	} {
		c.settings.LR = 8
		schedule := c.settings.schedule(len(c.want))
		for step, want := range c.want {
			assert.InDelta(t, want, 8*schedule(step), 1e-12, "step %d of %+v", step, c.settings)
		}
	}
}

func TestRunThatEndsInAnEpochOfSkipsHasDiverged(t *testing.T) {
	for skips, want := range map[string]error{"x": zero.ErrDiverged, "...xxx": zero.ErrDiverged, "xxxxx.": nil, "xxx.xx": nil, "...x": nil} {
		inARow := len(skips) - len(strings.TrimRight(skips, "x"))
		assert.ErrorIs(t, checkEnd(len(skips), inARow, 3), want, skips)
	}
}

func TestOneHardBatchIsNotDivergence(t *testing.T) {
	assert.False(t, farAbove(2, 16, 1, 12))
	assert.False(t, farAbove(0.1, 1, 4, 5), "the first sample was easy")
	assert.True(t, farAbove(2, 16, 6, 7))
	assert.True(t, farAbove(2, 16, 0, 1000), "the latest batch was learnt by heart")
}
