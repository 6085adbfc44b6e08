package nn_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// smallCNN is the twin of the network in scripts/ops_fixtures.py.
var smallCNN = nn.Sequential(
	nn.Conv2d("conv1", 1, 4, 4, nn.ConvOptions{Stride: 2, Padding: 1}),
	nn.GroupNorm("norm1", 2, 4, nn.GroupNormOptions{}),
	nn.ReLU(),
	nn.Conv2d("conv2", 4, 6, 3, nn.ConvOptions{Padding: 1, NoBias: true}),
	nn.GroupNorm("norm2", 3, 6, nn.GroupNormOptions{}),
	nn.ReLU(),
	nn.MaxPool2d(ops.Window{Size: 2}),
	nn.Flatten(),
	nn.Linear("fc1", 24, 8, nn.LinearOptions{}),
	nn.ReLU(),
	nn.Linear("fc2", 8, 3, nn.LinearOptions{}),
)

type array struct {
	Name   string
	Shape  []int
	Values []float32
}

// fgsmRun is PyTorch's record of a few steps of fast-FGSM training.
type fgsmRun struct {
	Eps, Alpha    float32
	LR, MaxNorm   float64
	Before, After []array
	Steps         []struct {
		Images, Start, Delta array
		Labels               []int32
		Loss, Norm           float64
	}
}

func loadFGSM(t *testing.T) (run fgsmRun) {
	t.Helper()
	data, err := os.ReadFile("../testdata/fgsm.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &run))
	return run
}

type fgsmSettings struct {
	ranks      int
	fullAttack bool // the attack's backward reaches the weights too, and ZeroGrad follows it
	config     zero.Config
}

// An fgsmOutcome is what one rank saw: by step, and at the end by parameter.
type fgsmOutcome struct {
	losses, norms   []float64
	deltas, weights [][]float32
}

func share[T any](values []T, group comm.Group) []T {
	n := len(values) / group.Size()
	return values[group.Rank()*n:][:n]
}

// replay takes the run's steps, with each batch split among the ranks.
func (run fgsmRun) replay(ctx context.Context, settings fgsmSettings) ([]fgsmOutcome, error) {
	specs := smallCNN.Specs(0)
	for i := range specs {
		specs[i].Init = from(run.Before[i].Values...)
	}
	config := settings.config
	config.Rule, config.Clip = optim.NewAdamW(run.LR), clip.ByNorm(run.MaxNorm)
	outcomes := make([]fgsmOutcome, settings.ranks)
	return outcomes, comm.Run(ctx, settings.ranks, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, specs, config)
		if err != nil {
			return err
		}
		defer engine.Abort()
		outcome := &outcomes[group.Rank()]
		for step := range run.Steps {
			if err := run.step(ctx, step, group, engine, settings.fullAttack, outcome); err != nil {
				return err
			}
		}
		for _, param := range engine.Params() {
			master := make([]float32, param.Len())
			if err := param.ReadMaster(ctx, master); err != nil {
				return err
			}
			outcome.weights = append(outcome.weights, master)
		}
		return engine.Close(ctx)
	})
}

func (run fgsmRun) step(ctx context.Context, step int, group comm.Group, engine *zero.Engine, fullAttack bool, outcome *fgsmOutcome) error {
	model, err := nn.Bind(engine, smallCNN)
	if err != nil {
		return err
	}
	tape := ops.NewTape(ctx, ops.Options{Device: engine.Device()})
	defer tape.Close()
	labels := share(run.Steps[step].Labels, group)
	load := func(a array) *ops.Tensor {
		return tape.Tensor(device.Floats(share(a.Values, group)), len(labels), 1, 8, 8)
	}
	images, delta := load(run.Steps[step].Images), load(run.Steps[step].Start).Watch()
	lossAt := func(delta *ops.Tensor) *ops.Tensor {
		return model.Forward(images.Add(delta).Clamp(0, 1)).CrossEntropy(labels).Mean()
	}

	grads, err := model.Backward(lossAt(delta), nn.BackwardOptions{Inputs: []*ops.Tensor{delta}, InputsOnly: !fullAttack})
	if err != nil {
		return err
	}
	if fullAttack {
		engine.ZeroGrad()
	}
	delta = delta.Add(grads[0].Sign().Scale(run.Alpha)).Clamp(-run.Eps, run.Eps).Detach()
	loss := lossAt(delta)
	_, passErr := model.Backward(loss, nn.BackwardOptions{})
	result, stepErr := engine.Step(ctx)
	lossValue, lossErr := loss.Item()
	deltaValues, deltaErr := delta.Floats()
	outcome.losses, outcome.norms = append(outcome.losses, lossValue), append(outcome.norms, result.GradNorm)
	outcome.deltas = append(outcome.deltas, deltaValues)
	return errors.Join(passErr, stepErr, lossErr, deltaErr)
}

func TestFGSMTrainingMatchesPyTorch(t *testing.T) {
	run := loadFGSM(t)
	for _, ranks := range []int{1, 2} {
		t.Run(fmt.Sprint(ranks, " ranks"), func(t *testing.T) {
			devicetest.Each(t, func(t *testing.T, on device.Device) {
				outcomes, err := run.replay(t.Context(), fgsmSettings{ranks: ranks, config: zero.Config{Memory: newPool(t, offload.Budget{On: on})}})
				require.NoError(t, err)
				for i, want := range run.Steps {
					require.Greater(t, want.Norm, run.MaxNorm, "the step is clipped")
					var loss float64
					var delta []float32
					for _, outcome := range outcomes {
						assert.InEpsilon(t, want.Norm, outcome.norms[i], 1e-5)
						loss += outcome.losses[i] / float64(ranks)
						delta = append(delta, outcome.deltas[i]...)
					}
					assert.InEpsilon(t, want.Loss, loss, 1e-6)
					assert.Equal(t, want.Delta.Values, delta)
				}
				for i, want := range run.After {
					assert.InDeltaSlice(t, want.Values, outcomes[ranks-1].weights[i], 2e-6, want.Name)
				}
			})
		})
	}
}

func TestAFullAttackBackwardGivesTheSameBits(t *testing.T) {
	run := loadFGSM(t)
	for _, precision := range []device.DType{device.Float32, device.BFloat16, device.Float16} {
		config := zero.Config{Precision: precision, LossScale: clip.Static(256)}
		inputOnly, err := run.replay(t.Context(), fgsmSettings{ranks: 2, config: config})
		require.NoError(t, err)
		full, err := run.replay(t.Context(), fgsmSettings{ranks: 2, fullAttack: true, config: config})
		require.NoError(t, err)
		assert.Equal(t, inputOnly, full)
		assert.InEpsilon(t, run.Steps[0].Norm, full[0].norms[0], 0.05, "in %v", precision)
	}
}

func TestAModelRunsInTheLeastBudget(t *testing.T) {
	run := loadFGSM(t)
	for _, ranks := range []int{1, 2} {
		within := func(budget offload.Budget) fgsmSettings {
			return fgsmSettings{ranks: ranks, config: zero.Config{ChunkBytes: 2048, Memory: newPool(t, budget)}}
		}
		want, err := run.replay(t.Context(), within(offload.Budget{}))
		require.NoError(t, err)

		var tooSmall *offload.BudgetError
		_, err = run.replay(t.Context(), within(offload.Budget{Host: 1, Dir: t.TempDir()}))
		require.ErrorAs(t, err, &tooSmall)
		least := within(offload.Budget{Host: tooSmall.Least, Dir: t.TempDir()})
		got, err := run.replay(t.Context(), least)
		require.NoError(t, err)
		assert.Positive(t, least.config.Memory.Stats().Disk.Peak)
		assert.Equal(t, want, got)
	}
}
