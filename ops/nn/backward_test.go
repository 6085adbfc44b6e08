package nn_test

import (
	"context"
	"math"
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

func TestASecondBackwardInOneStep(t *testing.T) {
	for _, c := range []struct {
		name                 string
		inputsOnly, zeroGrad bool
		norm                 float64
	}{
		{"full, then ZeroGrad", false, true, 25},
		{"full, added up", false, false, 33.0606},
		{"inputs only", true, false, 25},
	} {
		t.Run(c.name, func(t *testing.T) {
			model, engine := build(t, gain("w", 1, -2), zero.Config{Clip: clip.ByNorm(1)})
			lossAt := func(x *ops.Tensor) *ops.Tensor {
				dot := model.Forward(x).Sum()
				return dot.Mul(dot).Scale(0.5)
			}
			x := input(t, device.CPU(), 4, 1)
			grad := backward(t, model, lossAt(x), nn.BackwardOptions{Inputs: []*ops.Tensor{x}, InputsOnly: c.inputsOnly})[0]
			assert.Equal(t, []float32{2, -4}, floats(t, grad))
			if c.zeroGrad {
				engine.ZeroGrad()
			}
			backward(t, model, lossAt(x.Add(grad.Sign())), nn.BackwardOptions{})
			result, err := engine.Step(t.Context())
			require.NoError(t, err)
			assert.InDelta(t, c.norm, result.GradNorm, 1e-4)
		})
	}
}

func TestInputGradOpensNoPass(t *testing.T) {
	model, engine := build(t, gain("w", 3), zero.Config{})
	x := input(t, device.CPU(), 2)
	require.NoError(t, engine.Backward(t.Context(), func(*zero.Pass) error { // a second pass would be refused
		assert.Equal(t, []float32{3}, floats(t, model.InputGrad(model.Forward(x), x)))
		return nil
	}))
	assert.Equal(t, []float32{0}, gradOf(t, engine, "w"))

	_, err := model.Backward(model.Forward(x), nn.BackwardOptions{Inputs: []*ops.Tensor{x}, InputsOnly: true, Count: new(1)})
	require.ErrorContains(t, err, "InputsOnly opens no pass")
	_, err = model.InputGrad(model.Forward(x), x).Floats()
	assert.ErrorContains(t, err, "InputsOnly opens no pass")
}

func TestTheLossScaleRescuesSmallGradientsAndIsTakenOutAgain(t *testing.T) {
	const tiny = 0x1p-30 // zero in float16
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		for scale, want := range map[float64]float32{1: 0, 0x1p20: tiny} {
			config := zero.Config{Precision: device.Float16, LossScale: clip.Static(scale), Memory: newPool(t, offload.Budget{On: on})}
			model, engine := build(t, gain("w", 3), config)
			x := input(t, on, 2).Cast(device.Float16)
			assert.Equal(t, []float32{3 * want}, floats(t, model.InputGrad(model.Forward(x).Sum().Scale(tiny), x)))
			backward(t, model, model.Forward(x), nn.BackwardOptions{Grad: x.Tape().Full(device.Float32, tiny, 1)})
			assert.Equal(t, []float32{2 * want}, gradOf(t, engine, "w"))
		}
	})
}

func TestAnOverflowStaysOutOfThePerturbation(t *testing.T) {
	model, _ := build(t, gain("w", 4, -1), zero.Config{Precision: device.Float16, LossScale: clip.Static(0x1p15)})
	x := input(t, device.CPU(), 1, 1)
	grad := model.InputGrad(model.Forward(x).Sum(), x)
	require.Equal(t, []float32{float32(math.Inf(1)), -1}, floats(t, grad))
	assert.Equal(t, []float32{0, -1}, floats(t, grad.Sign()))
}

func TestTwoEnginesOnOneLoss(t *testing.T) {
	generator, g := build(t, gain("w", 2), zero.Config{LossScale: clip.Static(8)})
	critic, d := build(t, gain("w", 3), zero.Config{LossScale: clip.Static(1024)})
	loss := critic.Forward(generator.Forward(input(t, device.CPU(), 1)))

	backward(t, generator, loss, nn.BackwardOptions{Retain: true})
	assert.Equal(t, []float32{3}, gradOf(t, g, "w"))
	assert.Equal(t, []float32{0}, gradOf(t, d, "w"))
	backward(t, critic, loss, nn.BackwardOptions{})
	assert.Equal(t, []float32{3}, gradOf(t, g, "w"))
	assert.Equal(t, []float32{2}, gradOf(t, d, "w"))
}

func TestABackwardOverChangedWeightsIsRefused(t *testing.T) {
	for name, change := range map[string]func(*zero.Engine) error{
		"Step":        func(engine *zero.Engine) error { _, err := engine.Step(t.Context()); return err },
		"WriteMaster": func(engine *zero.Engine) error { return engine.Param("w").WriteMaster(t.Context(), []float32{9}) },
	} {
		model, engine := build(t, nn.Sequential(gain("w", 3), nn.Frozen(gain("unchanged", 1))), zero.Config{})
		x := input(t, device.CPU(), 2)
		loss := model.Forward(x)
		backward(t, model, loss, nn.BackwardOptions{Retain: true})
		require.NoError(t, change(engine))
		_, err := model.InputGrad(loss, x).Floats()
		assert.ErrorContains(t, err, `weight "w": it has changed`, name)
	}
}

// onRanks runs body with a classifier of two classes, whose weights start at zero, and then steps.
func onRanks(ctx context.Context, ranks int, body func(rank int, model *nn.Model, tape *ops.Tape) error) (norms []float64, err error) {
	layer := nn.Linear("fc", 1, 2, nn.LinearOptions{NoBias: true})
	norms = make([]float64, ranks)
	return norms, comm.Run(ctx, ranks, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, []zero.Spec{nn.Constant("fc.weight", 0, 2, 1)}, zero.Config{Rule: optim.NewSGD(1)})
		if err != nil {
			return err
		}
		defer engine.Abort()
		model, err := nn.Bind(engine, layer)
		if err != nil {
			return err
		}
		tape := ops.NewTape(ctx, ops.Options{})
		defer tape.Close()
		if err := body(group.Rank(), model, tape); err != nil {
			return err
		}
		result, err := engine.Step(ctx)
		if err != nil {
			return err
		}
		norms[group.Rank()] = result.GradNorm
		return engine.Close(ctx)
	})
}

func TestCountWeighsRanksByTheirSamples(t *testing.T) {
	samples := [][]float32{{1, 2, 3}, {}, {10}}
	norms, err := onRanks(t.Context(), len(samples), func(rank int, model *nn.Model, tape *ops.Tape) error {
		n := len(samples[rank])
		loss := model.Forward(tape.Tensor(device.Floats(samples[rank]), n, 1)).CrossEntropy(make([]int32, n)).Sum()
		_, err := model.Backward(loss, nn.BackwardOptions{Count: &n})
		return err
	})
	require.NoError(t, err)
	for _, norm := range norms {
		assert.InDelta(t, math.Hypot(2, 2), norm, 1e-6, "the mean sample is 4, and each class gets half")
	}
}

func TestOneRanksBadLabelFailsThePassOnAll(t *testing.T) {
	errs := make([]error, 2)
	_, err := onRanks(t.Context(), 2, func(rank int, model *nn.Model, tape *ops.Tape) error {
		loss := model.Forward(tape.Full(device.Float32, 1, 1, 1)).CrossEntropy([]int32{int32(7 * rank)}).Sum()
		_, errs[rank] = model.Backward(loss, nn.BackwardOptions{})
		return nil
	})
	require.Error(t, err, "Step refuses after a failed pass")
	for _, err := range errs {
		assert.ErrorContains(t, err, "has label 7")
	}
}
