package main

import (
	"context"
	"math"
	"sync"
	"testing"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func Example() {
	main()
	// Output:
	// step  0: loss 5.365 with GoMLX's Adam, 5.365 sharded
	// step 10: loss 3.073 with GoMLX's Adam, 3.073 sharded
	// step 20: loss 2.390 with GoMLX's Adam, 2.390 sharded
	// used the disk: true
}

// The two sides compute the same equations in float32, but round differently: GoMLX sums a whole batch at once, and
// takes its bias corrections in float32. That leaves gaps of a few units in the last place of a loss near 5 (4.8e-7)
// or of a weight near 1 (1.2e-7). The tolerances are about ten times those gaps; the weights' is 1/300 of one step.
// TestAnotherRuleDoesNotMatch shows what they still catch.
const lossTolerance, weightTolerance = 2e-5, 1e-5

var plainRun = sync.OnceValues(trainPlain)

// An outcome is one rank's run, and its use of a pool of its own.
type outcome struct {
	run
	offload.Stats
}

func trainRanks(t *testing.T, ranks int, budget int64, config zero.Config) []outcome {
	t.Helper()
	outcomes, dir := make([]outcome, ranks), t.TempDir()
	require.NoError(t, comm.Run(t.Context(), ranks, func(ctx context.Context, group comm.Group) error {
		pool, err := offload.NewPool(offload.Budget{Host: budget, Dir: dir})
		if err != nil {
			return err
		}
		defer pool.Close()
		config := config
		config.Memory, config.ChunkBytes = pool, int64(ranks)*4<<10
		trained, err := trainSharded(ctx, group, config)
		outcomes[group.Rank()] = outcome{trained, pool.Stats()}
		return err
	}))
	return outcomes
}

// gaps returns the largest difference between two runs' losses at any step, and between their final weights.
func gaps(t *testing.T, a, b run) (loss, weight float64) {
	t.Helper()
	for step := range steps {
		loss = max(loss, math.Abs(a.losses[step]-b.losses[step]))
	}
	for v := range a.model.IterVariables() {
		if !v.Trainable {
			continue
		}
		others := tensors.MustCopyFlatData[float32](b.model.GetVariable(v.Path()).MustValue())
		for i, w := range tensors.MustCopyFlatData[float32](v.MustValue()) {
			weight = max(weight, math.Abs(float64(w-others[i])))
		}
	}
	t.Logf("losses differ by %.1e, and weights by %.1e", loss, weight)
	return loss, weight
}

func TestMatchesGoMLXAdam(t *testing.T) {
	plain, err := plainRun()
	require.NoError(t, err)
	require.Less(t, plain.losses[steps-1], plain.losses[0]/2, "the model must learn")

	for name, c := range map[string]struct {
		ranks  int
		stage  zero.Stage
		budget int64
	}{
		"stage 3 on 2 ranks": {2, zero.Stage3, 96 << 10},
		"stage 2 on 3 ranks": {3, zero.Stage2, 192 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, rank := range trainRanks(t, c.ranks, c.budget, zero.Config{Rule: adam, Stage: c.stage}) {
				loss, weight := gaps(t, plain, rank.run)
				assert.Less(t, loss, lossTolerance)
				assert.Less(t, weight, weightTolerance)

				assert.LessOrEqual(t, rank.Host.Peak, c.budget)
				assert.Less(t, rank.Host.Peak+rank.Disk.Peak, unsharded(plain), "no rank ever holds the whole state")
				assert.Greater(t, rank.Disk.In, unsharded(plain), "bytes written to disk")
				assert.Greater(t, rank.Disk.Out, unsharded(plain), "bytes read back")
			}
		})
	}
}

// unsharded returns the bytes of a model's weights, their gradient and Adam's two moments.
func unsharded(r run) (size int64) {
	for v := range r.model.IterVariables() {
		if v.Trainable {
			size += 4 * v.Shape().ByteSize()
		}
	}
	return size
}

func TestAnotherRuleDoesNotMatch(t *testing.T) {
	plain, err := plainRun()
	require.NoError(t, err)

	for name, change := range map[string]func(*optim.AdamW){
		"a rate 0.1% higher": func(rule *optim.AdamW) { rule.LR *= 1.001 },
		"a decay 1% higher":  func(rule *optim.AdamW) { rule.WeightDecay *= 1.01 },
		"PyTorch's epsilon":  func(rule *optim.AdamW) { rule.Eps = 1e-8 },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rule := adam
			change(&rule)
			loss, weight := gaps(t, plain, trainRanks(t, 2, 0, zero.Config{Rule: rule})[0].run)
			assert.Greater(t, weight, weightTolerance)
			if rule.Eps == adam.Eps { // Epsilon moves only weights with tiny gradients, which the loss hardly feels.
				assert.Greater(t, loss, lossTolerance)
			}
		})
	}
}
