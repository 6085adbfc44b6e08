package plan_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/plan"
	"github.com/zeroshard/zeroshard/zero"
)

// The sizes of the model in testdata.
const (
	vocab, width, inner, layers, keys = 128256, 8192, 28672, 80, 8 * 128

	parameters = 2*vocab*width + width + layers*(2*width*width+2*width*keys+3*width*inner+2*width)
)

const ranks, seq = 512, 2048

func planWith(t *testing.T, change func(*plan.Job)) (plan.Plan, error) {
	t.Helper()
	job := plan.Job{Model: "testdata/llama-70b", Batch: 1, Seq: seq, Ranks: ranks, Processes: ranks, Precision: device.BFloat16, Memory: 1 << 40}
	change(&job)
	return plan.For(t.Context(), job)
}

func TestStateAndTrafficAreThoseOfArithmetic(t *testing.T) {
	t.Parallel()
	const shard, others = 1.0 / ranks, (ranks - 1.0) / ranks
	for name, c := range map[string]struct {
		change                                 func(*plan.Job)
		weights, gradients, optimizer, network float64 // bytes for each parameter
	}{
		"stage 3":     {func(*plan.Job) {}, 2 * shard, 4 * shard, 12 * shard, 2*2 + 4},
		"stage 2":     {func(j *plan.Job) { j.Stage = zero.Stage2 }, 2, 4 * shard, 12 * shard, 2 + 4},
		"stage 1":     {func(j *plan.Job) { j.Stage, j.Accumulate = zero.Stage1, 3 }, 2, 4 + 4*shard, 12 * shard, 2 + 4},
		"more passes": {func(j *plan.Job) { j.Accumulate, j.Processes = 3, 64 }, 2 * shard, 4 * shard, 12 * shard, 3 * (2*2 + 4)},
		"float32 SGD": {func(j *plan.Job) { j.Precision, j.Rule = 0, optim.SGD{Momentum: 0.9} }, 4 * shard, 4 * shard, 4 * shard, 2*4 + 4},
	} {
		p, err := planWith(t, c.change)
		require.NoError(t, err, name)
		assert.EqualValues(t, parameters, p.Parameters, name)
		assert.EqualValues(t, parameters, p.Trained, name)
		for i, got := range []int64{p.Weights, p.Gradients, p.Optimizer} {
			want := parameters * []float64{c.weights, c.gradients, c.optimizer}[i]
			assert.GreaterOrEqual(t, float64(got), want, name)
			assert.InEpsilon(t, want, got, 0.03, "%s, but for padding", name)
		}
		assert.InEpsilon(t, parameters*c.network*others, p.Network, 1e-6, name)
		saved := parameters * max(c.optimizer/shard, 8) // the masters and their state
		assert.GreaterOrEqual(t, float64(p.Checkpoint), saved, name)
		assert.InEpsilon(t, saved, p.Checkpoint, 0.015, name)
		assert.Equal(t, 2*p.Checkpoint, p.CheckpointDisk, name)
	}
}

func TestOnlyWhatIsTrainedHasState(t *testing.T) {
	t.Parallel()
	lora, err := planWith(t, func(j *plan.Job) {
		j.LoRARank, j.LoRATargets, j.Ranks, j.Processes = 16, []string{"q_proj", "v_proj"}, 1, 1
	})
	require.NoError(t, err)
	assert.EqualValues(t, layers*16*(3*width+keys), lora.Trained)
	assert.Equal(t, parameters+lora.Trained, lora.Parameters)
	assert.InEpsilon(t, 4*lora.Trained, lora.Gradients, 0.03)
	assert.Zero(t, lora.Network)
	assert.InEpsilon(t, 12*lora.Trained, lora.Checkpoint, 0.015, "the base is not saved")

	frozen, err := planWith(t, func(j *plan.Job) { j.Freeze = []string{"mlp"} })
	require.NoError(t, err)
	assert.EqualValues(t, parameters-layers*3*width*inner, frozen.Trained)
}

func TestSmallerBudgetsRecomputeAndThenSpill(t *testing.T) {
	t.Parallel()
	within := func(budget int64) plan.Plan {
		p, err := planWith(t, func(j *plan.Job) { j.Processes, j.Memory = 64, budget })
		require.NoError(t, err)
		assert.LessOrEqual(t, p.Host, max(budget, p.Least))
		return p
	}
	ample, tight, spilling, none := within(1<<40), within(200<<30), within(32<<30), within(1)
	assert.False(t, ample.Recomputes)
	assert.True(t, tight.Recomputes)
	assert.InEpsilon(t, 2*parameters*(ranks-1.0)/ranks, tight.Network-ample.Network, 1e-6, "the weights are gathered once more")
	assert.Zero(t, ample.Disk+tight.Disk+tight.DiskRead+tight.DiskWritten)

	// Each of a process's 8 ranks keeps its state, and at least the input of each half of a block.
	assert.GreaterOrEqual(t, spilling.SavedActivations, int64(2*layers*seq*width*2))
	assert.GreaterOrEqual(t, spilling.Disk, 8*(spilling.Weights+spilling.Gradients+spilling.Optimizer+spilling.SavedActivations))
	assert.Less(t, spilling.DiskRead, none.DiskRead)

	assert.True(t, spilling.Fits())
	assert.False(t, none.Fits())
	assert.Equal(t, ample.Least, none.Least)
	least := within(none.Least)
	assert.True(t, least.Fits())
	least.Budget, least.Volumes = none.Budget, none.Volumes // What is free changes by itself.
	assert.Equal(t, least, none, "a budget that is too small gets the plan of the least")
}

// swapping plans LoRA on SmolLM2-135M's shapes, where a fast disk is quicker than computing products again.
func swapping(t *testing.T, memory int64, dir string) plan.Plan {
	t.Helper()
	p, err := plan.For(t.Context(), plan.Job{Model: "testdata/llama-135m", LoRARank: 8, Batch: 2, Seq: 256, Ranks: 2, Memory: memory, OffloadDir: dir})
	require.NoError(t, err)
	return p
}

func TestAJobThatFitsWithSmallerChunksDoesNotSwap(t *testing.T) {
	t.Parallel()
	assert.Zero(t, swapping(t, 900<<20, t.TempDir()).Disk)
}

func TestNoMoreIsSwappedToMemoryThanMustBe(t *testing.T) {
	t.Parallel()
	if inMemory, _ := system.InMemory("/dev/shm"); !inMemory {
		t.Skip("/dev/shm is not a tmpfs")
	}
	assert.Equal(t, swapping(t, 1, "/dev/shm").SavedActivations, swapping(t, 600<<20, "/dev/shm").SavedActivations)
}

func TestBadJobsAreNamed(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*plan.Job){
		"Model":                func(j *plan.Job) { j.Model = "" },
		"Batch":                func(j *plan.Job) { j.Batch = math.MaxInt },
		"Seq":                  func(j *plan.Job) { j.Seq = 1 },
		"longer than the 8192": func(j *plan.Job) { j.Seq = math.MaxInt },
		"one pass may have":    func(j *plan.Job) { j.Batch = 1 << 20 },
		"Accumulate":           func(j *plan.Job) { j.Accumulate = -1 },
		"Ranks":                func(j *plan.Job) { j.Ranks = -ranks },
		"Processes":            func(j *plan.Job) { j.Processes = 3 },
		"Stage":                func(j *plan.Job) { j.Stage = 4 },
		"Precision":            func(j *plan.Job) { j.Precision = device.Int32 },
		"Eps":                  func(j *plan.Job) { j.Rule = optim.AdamW{} },
		"LoRARank":             func(j *plan.Job) { j.LoRARank = -1 },
		"LoRATargets":          func(j *plan.Job) { j.LoRATargets = []string{"q_proj"} },
		"matches no parameter": func(j *plan.Job) { j.Freeze = []string{"wte"} },
		"dropout":              func(j *plan.Job) { j.Dropout = 1 },
		"Memory":               func(j *plan.Job) { j.Memory = -1 },
	} {
		_, err := planWith(t, change)
		assert.ErrorContains(t, err, want)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := plan.For(ctx, plan.Job{Model: "testdata/llama-70b"})
	assert.ErrorIs(t, err, context.Canceled)
}
