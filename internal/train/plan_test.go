package train

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestInOrderTakesSamplesAsTheyLie(t *testing.T) {
	plan := Settings{InOrder: true, Seed: 5, Epochs: 2, Ranks: 2, Batch: 2, Accumulate: 2}.Plan(11, Position{})
	var passes [][]int
	for step := range plan.For(1) {
		passes = append(passes, step.Passes...)
	}
	assert.Equal(t, [][]int{{2, 3}, {6, 7}, {10}, {2, 3}, {6, 7}, {10}}, passes)
}

func TestAPlanHoldsNoListOfItsSamples(t *testing.T) {
	plan := Settings{Epochs: 1, Steps: 3, Ranks: 1, Batch: 4, Accumulate: 1}.Plan(1<<50, Position{})
	seen := map[int]bool{}
	for step := range plan.For(0) {
		for _, sample := range step.Passes[0] {
			assert.Greater(t, sample, 1<<30)
			seen[sample] = true
		}
	}
	assert.Len(t, seen, 12)
}

func TestAPassCountsTheSamplesOfAllRanks(t *testing.T) {
	plan := Settings{Epochs: 1, Ranks: 3, Batch: 2, Accumulate: 2}.Plan(19, Position{})
	var counts []int
	for step := range plan.For(2) {
		for pass := range step.Passes {
			counts = append(counts, plan.PassSamples(step, pass))
		}
	}
	assert.Equal(t, []int{6, 6, 6, 1}, counts, "the last rank has a pass even when it has no sample")
	assert.Equal(t, 1, plan.LastPass())
}

func TestAResumedPlanTakesEverySampleOnceWhateverItsSteps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		samples, first := rapid.IntRange(1, 60).Draw(t, "samples"), Settings{Epochs: 3, Ranks: 1, Batch: rapid.IntRange(1, 20).Draw(t, "first"), Accumulate: 1}
		unbroken, perEpoch := slices.Concat(samplesByStep(t, first, samples)...), first.Plan(samples, Position{}).StepsPerEpoch
		var taken []int
		for s, at := first, (Position{}); len(taken) < len(unbroken); s.Batch = rapid.IntRange(1, 20).Draw(t, "batch") {
			s.Steps = at.Step + rapid.IntRange(1, 9).Draw(t, "steps")
			plan := s.Plan(samples, at)
			share := plan.follow(func(step int) float64 { return float64(step) / float64(3*perEpoch) }, perEpoch)
			for step := range plan.For(0) {
				oneStepOfEach := 1/float64(3*perEpoch) + 1/float64(3*plan.StepsPerEpoch)
				require.InDelta(t, float64(len(taken))/float64(len(unbroken)), share(at.Step), oneStepOfEach+1e-12)
				require.Less(t, share(at.Step), 1.0, "a cyclic schedule would start again")
				taken, at = append(taken, step.Passes[0]...), Position{step.Number, at.Samples + step.Samples}
			}
			require.Equal(t, []int{at.Step, ceilDiv(at.Samples, samples)}, []int{plan.Steps, plan.Epochs})
		}
		assert.Equal(t, unbroken, taken)
	})
}

func TestAPlanNeverEndsBeforeItStarts(t *testing.T) {
	for _, s := range []Settings{{Epochs: 1}, {Epochs: 9, Steps: 2}} {
		s.Ranks, s.Batch, s.Accumulate = 1, 2, 1
		plan := s.Plan(5, Position{Step: 4, Samples: 7})
		assert.Equal(t, 4, plan.Steps)
		assert.Empty(t, slices.Collect(plan.For(0)))
	}
}

func TestSlotsAreARanksPlacesInOrder(t *testing.T) {
	plan := Settings{InOrder: true, Epochs: 1, Steps: 1, Ranks: 3, Batch: 2, Accumulate: 4}.Plan(24, Position{})
	for rank := range 3 {
		for slot, place := range slices.Concat(slices.Collect(plan.For(rank))[0].Passes...) {
			gotRank, gotSlot := plan.split.slot(place)
			assert.Equal(t, []int{place, rank, slot}, []int{plan.split.place(rank, slot), gotRank, gotSlot})
		}
	}
}
