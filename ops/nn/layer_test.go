package nn_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func initial(t *testing.T, spec zero.Spec, offset, n int) []float32 {
	t.Helper()
	values := make([]float32, n)
	require.NoError(t, spec.Init(values, offset))
	return values
}

func TestSpecsAreLaidOutAsInPyTorch(t *testing.T) {
	want, specs := loadFGSM(t).Before, smallCNN.Specs(0)
	require.Len(t, specs, len(want))
	for i, spec := range specs {
		assert.Equal(t, want[i].Name, spec.Name)
		assert.Equal(t, want[i].Shape, spec.Shape)
	}
}

func TestInitialValuesArePyTorchs(t *testing.T) {
	const n = 4000
	for bound, layer := range map[float64]nn.Layer{
		1.0 / 5: nn.Linear("fc", 25, n, nn.LinearOptions{}),
		1.0 / 6: nn.Conv2d("conv", 4, n, 3, nn.ConvOptions{}),
	} {
		for _, spec := range layer.Specs(0) {
			values, squares := initial(t, spec, 0, n), 0.0
			for _, v := range values {
				squares += float64(v * v)
			}
			assert.InEpsilon(t, bound, slices.Max(values), 0.01, spec.Name)
			assert.InEpsilon(t, -bound, slices.Min(values), 0.01, spec.Name)
			assert.InEpsilon(t, bound/math.Sqrt(3), math.Sqrt(squares/n), 0.03, spec.Name)
		}
	}
	assert.Equal(t, []float32{0, 0}, initial(t, nn.Linear("fc", 0, 2, nn.LinearOptions{}).Specs(0)[1], 0, 2), "a bias with no inputs")
	norm := nn.GroupNorm("norm", 1, 2, nn.GroupNormOptions{}).Specs(0)
	assert.Equal(t, []float32{1, 1}, initial(t, norm[0], 0, 2))
	assert.Equal(t, []float32{0, 0}, initial(t, norm[1], 0, 2))
}

func TestInitialValuesDependOnSeedNameAndPosition(t *testing.T) {
	values := initial(t, nn.Uniform("a", 1, 1, 20), 0, 20)
	assert.Equal(t, values[7:12], initial(t, nn.Uniform("a", 1, 1, 20), 7, 5))
	assert.NotEqual(t, values, initial(t, nn.Uniform("a", 2, 1, 20), 0, 20))
	assert.NotEqual(t, values, initial(t, nn.Uniform("b", 1, 1, 20), 0, 20))
	assert.NotEqual(t, initial(t, smallCNN.Specs(1)[0], 0, 9), initial(t, smallCNN.Specs(2)[0], 0, 9))
}

func TestLayersWithoutParameters(t *testing.T) {
	for _, c := range []struct {
		layer nn.Layer
		want  []float32
	}{
		{nn.Sequential(), []float32{-1, -1, 3, 3}},
		{nn.Sequential(nn.Layer{Forward: nn.ReLU().Forward}), []float32{0, 0, 3, 3}},
		{nn.Frozen(nn.Layer{Forward: nn.ReLU().Forward}), []float32{0, 0, 3, 3}},
		{nn.AvgPool2d(ops.Window{Size: 2}), []float32{1}},
		{nn.GlobalAvgPool2d(ops.ChannelsFirst), []float32{1}},
		{nn.GroupNorm("norm", 1, 1, nn.GroupNormOptions{NoAffine: true, Eps: 12}), []float32{-0.5, -0.5, 0.5, 0.5}},
	} {
		assert.Empty(t, c.layer.Specs(0))
		assert.Equal(t, c.want, floats(t, c.layer.Forward(nil, input(t, device.CPU(), -1, -1, 3, 3).Reshape(1, 1, 2, 2))))
	}
}

func TestSequentialFreesWhatPassesBetweenLayers(t *testing.T) {
	var between *ops.Tensor
	identity := nn.Func(func(x *ops.Tensor) *ops.Tensor { between = x; return x })
	x := input(t, device.CPU(), -1, 2)
	y := nn.Sequential(identity, nn.ReLU(), identity, nn.ReLU()).Forward(nil, x)
	assert.Equal(t, []float32{-1, 2}, floats(t, x))
	assert.Equal(t, []float32{0, 2}, floats(t, y))
	_, err := between.Floats()
	assert.ErrorContains(t, err, "has been freed")
}

func TestSequentialStopsAtAnError(t *testing.T) {
	needsShape := nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.Reshape(x.Shape()[0]) })
	_, err := nn.Sequential(nn.GlobalAvgPool2d(ops.ChannelsFirst), needsShape).Forward(nil, input(t, device.CPU(), 1)).Floats()
	assert.ErrorContains(t, err, "global average pool: input [1]")
}

func TestLayersOfOneNameShareTheirParameters(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		model, engine := build(t, nn.Sequential(gain("w", 3), nn.ReLU(), gain("w", 3)), zero.Config{Memory: newPool(t, offload.Budget{On: on})})
		require.Len(t, engine.Params(), 1)
		backward(t, model, model.Forward(input(t, on, 2)), nn.BackwardOptions{})
		assert.Equal(t, []float32{12}, gradOf(t, engine, "w"))
	})
	for _, clash := range []nn.Layer{gain("w", 3, 3), nn.Frozen(gain("w", 3))} {
		_, err := zero.New(t.Context(), comm.Single(), nn.Sequential(gain("w", 3), clash).Specs(0), zero.Config{Rule: optim.NewSGD(1)})
		assert.ErrorContains(t, err, `"w"`)
	}
}

func TestGradientsFlowThroughFrozenLayers(t *testing.T) {
	layer := nn.Sequential(gain("first", 2), nn.Frozen(gain("second", 3)))
	model, engine := build(t, layer, zero.Config{})
	assert.True(t, engine.Param("second").Frozen())
	backward(t, model, model.Forward(input(t, device.CPU(), 5)), nn.BackwardOptions{})
	assert.Equal(t, []float32{15}, gradOf(t, engine, "first"))
}

func TestBindChecksTheEngine(t *testing.T) {
	model, engine := build(t, gain("w", 1, 2), zero.Config{})
	for want, layer := range map[string]nn.Layer{
		`the engine has no parameter "v"`:                                gain("v", 1, 2),
		`parameter "w" has shape [2] in the engine and [1] in the layer`: gain("w", 1),
		"a Layer needs a Forward":                                        {},
	} {
		_, err := nn.Bind(engine, layer)
		require.EqualError(t, err, want)
	}
	_, err := model.Weight(input(t, device.CPU()).Tape(), "v").Floats()
	assert.EqualError(t, err, `the engine has no parameter "v"`)
}
