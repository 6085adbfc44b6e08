package train

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestInOrderTakesSamplesAsTheyLie(t *testing.T) {
	plan := Settings{InOrder: true, Seed: 5, Epochs: 2, Ranks: 2, Batch: 2, Accumulate: 2}.Plan(11)
	var passes [][]int
	for step := range plan.For(1) {
		passes = append(passes, step.Passes...)
	}
	assert.Equal(t, [][]int{{2, 3}, {6, 7}, {10}, {2, 3}, {6, 7}, {10}}, passes)
}

func TestAPlanHoldsNoListOfItsSamples(t *testing.T) {
	plan := Settings{Epochs: 1, Steps: 3, Ranks: 1, Batch: 4, Accumulate: 1}.Plan(1 << 50)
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
	plan := Settings{Epochs: 1, Ranks: 3, Batch: 2, Accumulate: 2}.Plan(19)
	var counts []int
	for step := range plan.For(2) {
		for pass := range step.Passes {
			counts = append(counts, plan.PassSamples(step, pass))
		}
	}
	assert.Equal(t, []int{6, 6, 6, 1}, counts, "the last rank has a pass even when it has no sample")
	assert.Equal(t, 1, plan.LastPass())
}
