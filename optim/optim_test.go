package optim_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func ExampleWarmup() {
	schedule := optim.Warmup(2, optim.Linear(4, 0))
	for step := range 8 {
		fmt.Print(schedule(step), " ")
	}
	// Output: 0 0.5 1 0.75 0.5 0.25 0 0
}

// fixture is what scripts/optim_fixtures.py writes.
type fixture struct {
	Initial      [][]float32
	Grads        [][][]float32 // by step and parameter
	OverflowStep int
	Rules        map[string]outcome
	Schedules    map[string][]float64
}

type outcome struct {
	Scales  []float64
	Weights [][]float32
}

func readFixture(t *testing.T) (f fixture) {
	text, err := os.ReadFile("testdata/pytorch.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &f))
	return f
}

func TestSchedulesMatchPyTorch(t *testing.T) {
	schedules := map[string]optim.Schedule{
		"cosine":    optim.Warmup(3, optim.Cosine(8, 0.1)),
		"linear":    optim.Warmup(3, optim.Linear(6, 0.2)),
		"cyclic":    optim.Cyclic(2, 3, 0.1),
		"multistep": optim.MultiStep(0.5, 7, 3, 7),
	}
	f := readFixture(t)
	require.Len(t, f.Schedules, len(schedules))
	for name, factors := range f.Schedules {
		for step, want := range factors {
			assert.InDelta(t, want, schedules[name](step), 1e-12, "%s at step %d", name, step)
		}
	}
}

func TestSchedulesOfNoLength(t *testing.T) {
	assert.InDelta(t, 1, optim.Warmup(0, nil)(0), 0)
	for _, schedule := range []optim.Schedule{optim.Cosine(0, 0.5), optim.Linear(0, 0.5), optim.Cyclic(0, 0, 0.5)} {
		assert.InDelta(t, 0.5, schedule(0), 0)
	}
}

func TestRulesMatchPyTorch(t *testing.T) {
	heavyBall := optim.SGD{LR: 0.1, Momentum: 0.9, WeightDecay: 0.01}
	configs := map[string]zero.Config{
		"adamw":           {Rule: optim.NewAdamW(0.01)},
		"adamw tuned":     {Rule: optim.AdamW{LR: 0.01, Beta1: 0.5, Beta2: 0.9, Eps: 0.001, WeightDecay: 0.3}},
		"adam":            {Rule: optim.NewAdam(0.01)},
		"adam with decay": {Rule: optim.Adam{LR: 0.01, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, WeightDecay: 0.3}},
		"two groups":      {Rule: optim.NewAdamW(0.01), Groups: map[string]optim.Rule{"second": optim.NewAdam(0.1)}},
		"sgd":             {Rule: optim.NewSGD(0.1)},
		"momentum":        {Rule: heavyBall},
		"nesterov":        {Rule: optim.SGD{LR: 0.1, Momentum: 0.9, WeightDecay: 0.01, Nesterov: true}},
		"by norm":         {Rule: heavyBall, Clip: clip.ByNorm(0.5)},
		"by max norm":     {Rule: heavyBall, Clip: clip.ByInfNorm(0.5)},
		"by value":        {Rule: heavyBall, Clip: clip.ByValue(0.5)},

		"amsgrad": {Rule: optim.Adam{LR: 0.01, Beta1: 0.9, Beta2: 0.5, Eps: 1e-8, AMSGrad: true}},
		"adamw amsgrad maximize": {
			Rule: optim.AdamW{LR: 0.01, Beta1: 0.9, Beta2: 0.5, Eps: 1e-8, WeightDecay: 0.3, AMSGrad: true, Maximize: true},
		},
		"adam maximize": {Rule: optim.Adam{LR: 0.01, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, WeightDecay: 0.2, Maximize: true}},
		"sgd maximize by value": {
			Rule: optim.SGD{LR: 0.1, Momentum: 0.9, WeightDecay: 0.01, Nesterov: true, Maximize: true}, Clip: clip.ByValue(0.5),
		},
		"dampening":                  {Rule: optim.SGD{LR: 0.1, Momentum: 0.9, WeightDecay: 0.01, Dampening: 0.3}},
		"dampening without momentum": {Rule: optim.SGD{LR: 0.1, Dampening: 0.3}},
	}
	f := readFixture(t)
	require.Len(t, f.Rules, len(configs))
	for name, want := range f.Rules {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, comm.Run(t.Context(), 2, func(ctx context.Context, group comm.Group) error {
				got := f.train(ctx, t, group, configs[name])
				assert.Equal(t, want.Scales, got.Scales)
				for i := range want.Weights {
					assert.InDeltaSlice(t, want.Weights[i], got.Weights[i], 1e-6)
				}
				return nil
			}))
		})
	}
}

func (f fixture) train(ctx context.Context, t *testing.T, group comm.Group, cfg zero.Config) (got outcome) {
	var specs []zero.Spec
	for i, values := range f.Initial {
		specs = append(specs, zero.Spec{Name: fmt.Sprint(i), Shape: []int{len(values)}, Init: func(dst []float32, offset int) error {
			copy(dst, values[offset:])
			return nil
		}})
	}
	if cfg.Groups != nil {
		specs[1].Group = "second"
	}
	cfg.LossScale = clip.LossScale{Initial: 256, GrowthInterval: 3}
	engine, err := zero.New(ctx, group, specs, cfg)
	require.NoError(t, err)
	defer engine.Abort()

	for step, grads := range f.Grads {
		scale := float32(engine.LossScale())
		if step == f.OverflowStep {
			scale = float32(math.Inf(1))
		}
		require.NoError(t, engine.Backward(ctx, func(pass *zero.Pass) error {
			for i, grad := range grads {
				var scaled []float32
				for _, g := range grad {
					scaled = append(scaled, g*scale)
				}
				if scaled != nil {
					pass.Fail(pass.Add(engine.Params()[i], device.Floats(scaled)))
				}
			}
			return nil
		}))
		result, err := engine.Step(ctx)
		require.NoError(t, err)
		require.True(t, result.Skipped || result.GradMax > 0.5, "the gradient is too small to be clipped")
		got.Scales = append(got.Scales, engine.LossScale())
	}
	for _, p := range engine.Params() {
		weights := make([]float32, p.Len())
		require.NoError(t, p.ReadMaster(ctx, weights))
		got.Weights = append(got.Weights, weights)
	}
	require.NoError(t, engine.Close(ctx))
	return got
}
