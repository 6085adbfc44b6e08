package nn_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// from returns the Init that gives these values.
func from(values ...float32) func([]float32, int) error {
	return func(dst []float32, offset int) error {
		copy(dst, values[offset:])
		return nil
	}
}

// gain is a layer of a program's own, which multiplies its input by one weight for each element.
func gain(name string, values ...float32) nn.Layer {
	return nn.Layer{
		Specs: func(uint64) []zero.Spec {
			return []zero.Spec{{Name: name, Shape: []int{len(values)}, Init: from(values...)}}
		},
		Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
			w := m.Weight(x.Tape(), name)
			return x.Cast(w.DType()).Mul(w)
		},
	}
}

func newPool(t *testing.T, budget offload.Budget) *offload.Pool {
	t.Helper()
	pool, err := offload.NewPool(budget)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	return pool
}

// build makes an engine of one rank for a layer, with SGD at rate 1.
func build(t *testing.T, layer nn.Layer, config zero.Config) (*nn.Model, *zero.Engine) {
	t.Helper()
	config.Rule = optim.NewSGD(1)
	engine, err := zero.New(t.Context(), comm.Single(), layer.Specs(0), config)
	require.NoError(t, err)
	t.Cleanup(engine.Abort)
	model, err := nn.Bind(engine, layer)
	require.NoError(t, err)
	return model, engine
}

// input returns a watched vector on a new tape.
func input(t *testing.T, on device.Device, values ...float32) *ops.Tensor {
	t.Helper()
	tape := ops.NewTape(t.Context(), ops.Options{Device: on})
	t.Cleanup(tape.Close)
	return tape.Tensor(device.Floats(values), len(values)).Watch()
}

func floats(t *testing.T, x *ops.Tensor) []float32 {
	t.Helper()
	values, err := x.Floats()
	require.NoError(t, err)
	return values
}

func backward(t *testing.T, model *nn.Model, loss *ops.Tensor, options nn.BackwardOptions) []*ops.Tensor {
	t.Helper()
	grads, err := model.Backward(loss, options)
	require.NoError(t, err)
	return grads
}

func gradOf(t *testing.T, engine *zero.Engine, name string) []float32 {
	t.Helper()
	grad := make([]float32, engine.Param(name).Len())
	require.NoError(t, engine.Param(name).ReadGrad(t.Context(), grad))
	return grad
}
