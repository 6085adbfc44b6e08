package nn_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// A normRun is PyTorch's record of a few steps, from scripts/norm_fixtures.py.
type normRun struct {
	Before, After, InputGrads []array
	Steps                     []struct{ X, OutputGrad array }
	Evaluated                 array
}

func loadNormRun(t *testing.T, file string) (run normRun) {
	t.Helper()
	data, err := os.ReadFile("../testdata/" + file)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &run))
	return run
}

// start gives a layer PyTorch's initial values. Its parameters must be the state_dict's, in name, shape and order.
func (run normRun) start(t *testing.T, layer nn.Layer) nn.Layer {
	t.Helper()
	specs := layer.Specs(0)
	require.Len(t, specs, len(run.Before))
	for i, want := range run.Before {
		require.Equal(t, fmt.Sprint(want.Name, want.Shape), fmt.Sprint(specs[i].Name, specs[i].Shape))
		specs[i].Init = from(want.Values...)
	}
	return nn.Layer{Specs: func(uint64) []zero.Spec { return specs }, Forward: layer.Forward}
}

// assertEnd compares the model's state with PyTorch's, and returns it.
func (run normRun) assertEnd(t *testing.T, model *nn.Model, tape *ops.Tape, tolerance float64) (state [][]float32) {
	t.Helper()
	for _, want := range run.After {
		state = append(state, valuesOf(model.Weight(tape, want.Name)))
		assertWithin(t, want.Values, state[len(state)-1], tolerance, want.Name)
	}
	return state
}

// assertWithin allows an error relative to the largest value.
func assertWithin(t *testing.T, want, got []float32, tolerance float64, what string) {
	t.Helper()
	assert.InDeltaSlice(t, want, got, tolerance*float64(max(slices.Max(want), -slices.Min(want))), what)
}

// normNetwork is the twin of the network in scripts/norm_fixtures.py.
func normNetwork(layout ops.Layout, recompute bool) nn.Layer {
	layers := []nn.Layer{
		nn.Conv2d("conv1", 2, 8, 3, nn.ConvOptions{Padding: 1, NoBias: true, Layout: layout}),
		nn.BatchNorm("bn1", 8, nn.BatchNormOptions{Sync: true, Layout: layout}),
		nn.ReLU(),
		nn.Conv2d("conv2", 8, 3, 1, nn.ConvOptions{NoBias: true, Layout: layout}),
		nn.BatchNorm("bn2", 3, nn.BatchNormOptions{Sync: true, Layout: layout, NoAffine: true, Momentum: 0.5}),
		nn.Conv2d("conv3", 3, 2, 1, nn.ConvOptions{NoBias: true, Layout: layout}),
		nn.BatchNorm("bn3", 2, nn.BatchNormOptions{Sync: true, Layout: layout, NoRunningStats: true, Eps: 0.1}),
	}
	if layout == ops.ChannelsLast {
		layers = slices.Concat([]nn.Layer{nn.Func((*ops.Tensor).ToChannelsLast)}, layers, []nn.Layer{nn.Func((*ops.Tensor).ToChannelsFirst)})
	}
	network := nn.Sequential(layers...)
	if !recompute {
		return network
	}
	return nn.Layer{Specs: network.Specs, Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
		return x.Tape().Recompute(func() *ops.Tensor { return network.Forward(m, x) })
	}}
}

func (a array) samples(tape *ops.Tape, lo, hi int) *ops.Tensor {
	size := len(a.Values) / a.Shape[0]
	return tape.Tensor(device.Floats(a.Values[lo*size:hi*size]), slices.Concat([]int{hi - lo}, a.Shape[1:])...)
}

// train takes the run's steps with each batch cut among ranks, and returns each rank's state.
func (run normRun) train(t *testing.T, layer nn.Layer, cuts []int, config zero.Config) [][][]float32 {
	t.Helper()
	states := make([][][]float32, len(cuts)-1)
	require.NoError(t, onEachRank(t, len(states), run.start(t, layer), config, func(rank int, model *nn.Model, tape *ops.Tape) error {
		lo, hi := cuts[rank], cuts[rank+1]
		for _, step := range run.Steps {
			y := model.Forward(step.X.samples(tape, lo, hi))
			if _, err := model.Backward(y, nn.BackwardOptions{Grad: step.OutputGrad.samples(tape, lo, hi), Count: new(hi - lo)}); err != nil {
				return err
			}
			if _, err := model.Engine().Step(tape.Context()); err != nil {
				return err
			}
		}
		last := run.Steps[len(run.Steps)-1].X
		y := model.In(nn.Evaluation).Forward(last.samples(tape, 0, last.Shape[0]))
		assertWithin(t, run.Evaluated.Values, valuesOf(y), 1e-5, "evaluation")
		states[rank] = run.assertEnd(t, model, tape, 1e-5)
		return nil
	}))
	return states
}

func TestSyncBatchNormTrainsAsPyTorchDoesOnWholeBatches(t *testing.T) {
	run := loadNormRun(t, "batchnorm_network.json")
	for _, cuts := range [][]int{{0, 5}, {0, 2, 5}, {0, 0, 5}, {0, 4, 4, 5}} {
		for _, stage := range []zero.Stage{zero.Stage1, zero.Stage2, zero.Stage3} {
			for _, layout := range []ops.Layout{ops.ChannelsFirst, ops.ChannelsLast} {
				t.Run(fmt.Sprintf("%v stage %d layout %d", cuts, stage, layout), func(t *testing.T) {
					plain := run.train(t, normNetwork(layout, false), cuts, zero.Config{Stage: stage})
					config := zero.Config{Stage: stage, Memory: newPool(t, offload.Budget{On: devicetest.Opaque(t)})}
					for _, state := range append(run.train(t, normNetwork(layout, true), cuts, config), plain...) {
						assert.Equal(t, plain[0], state, "neither the rank, the device nor recomputation changes a bit")
					}
				})
			}
		}
	}
}

func TestSyncBatchNormTrainsOnAGPU(t *testing.T) {
	run, gpu := loadNormRun(t, "batchnorm_network.json"), gputest.Device(t, 0)
	for _, layout := range []ops.Layout{ops.ChannelsFirst, ops.ChannelsLast} {
		train := func(recompute bool) [][][]float32 {
			return run.train(t, normNetwork(layout, recompute), []int{0, 4, 4, 5}, zero.Config{Memory: newPool(t, offload.Budget{On: gpu})})
		}
		states := append(train(false), train(true)...)
		for _, state := range states {
			assert.Equal(t, states[0], state, "neither the rank nor recomputation changes a bit")
		}
	}
}

func TestAConvolutionTrainsThroughAFrozenGroupNorm(t *testing.T) {
	run := loadNormRun(t, "groupnorm_frozen.json")
	layer := run.start(t, nn.Sequential(
		nn.Conv2d("conv1", 8, 4, 1, nn.ConvOptions{}),
		nn.Frozen(nn.Conv2d("conv2", 4, 8, 1, nn.ConvOptions{})),
		nn.Frozen(nn.GroupNorm("norm", 2, 8, nn.GroupNormOptions{})),
		nn.Frozen(nn.Conv2d("conv3", 8, 16, 1, nn.ConvOptions{})),
	))
	rule := optim.NewSGD(1)
	rule.Momentum = 0.9
	require.NoError(t, onEachRank(t, 1, layer, zero.Config{Rule: rule}, func(_ int, model *nn.Model, tape *ops.Tape) error {
		for _, want := range run.InputGrads {
			x := tape.Full(device.Float32, 0, 32, 8, 126, 64).Watch()
			grads, err := model.Backward(model.Forward(x).Sum(), nn.BackwardOptions{Inputs: []*ops.Tensor{x}})
			if err != nil {
				return err
			}
			assertWithin(t, want.Values, valuesOf(grads[0].GlobalAvgPool2d(ops.ChannelsFirst))[:8], 1e-4, "the input's gradient")
			if _, err := model.Engine().Step(tape.Context()); err != nil {
				return err
			}
		}
		for i, values := range run.assertEnd(t, model, tape, 1e-4) {
			name := run.Before[i].Name // the input is zero, and so is the gradient of conv1.weight
			assert.Equal(t, name != "conv1.bias", slices.Equal(run.Before[i].Values, values), name)
		}
		return nil
	}))
}
