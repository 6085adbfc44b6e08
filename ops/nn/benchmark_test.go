package nn_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// BenchmarkFGSMStep times a whole step of adversarial training on one rank, at the size of Fashion-MNIST.
func BenchmarkFGSMStep(b *testing.B) {
	const batch = 100
	halve := nn.ConvOptions{Stride: 2, Padding: 1}
	network := nn.Sequential(
		nn.Conv2d("conv1", 1, 16, 4, halve), nn.GroupNorm("norm1", 4, 16, nn.GroupNormOptions{}), nn.ReLU(),
		nn.Conv2d("conv2", 16, 32, 4, halve), nn.GroupNorm("norm2", 8, 32, nn.GroupNormOptions{}), nn.ReLU(),
		nn.Flatten(), nn.Linear("fc1", 1568, 100, nn.LinearOptions{}), nn.ReLU(), nn.Linear("fc2", 100, 10, nn.LinearOptions{}),
	)
	engine, err := zero.New(b.Context(), comm.Single(), network.Specs(0), zero.Config{Rule: optim.NewAdamW(1e-6)})
	require.NoError(b, err)
	defer engine.Abort()
	model, err := nn.Bind(engine, network)
	require.NoError(b, err)
	cache := ops.NewCache(engine.Device())
	defer cache.Close()
	pixels, labels := make([]float32, batch*28*28), make([]int32, batch)
	random.New(0, "pixels").Uniform(pixels, 0, 0, 1)

	b.ReportAllocs()
	for b.Loop() {
		tape := ops.NewTape(b.Context(), ops.Options{Allocator: cache.Allocator()})
		x := tape.Tensor(device.Floats(pixels), batch, 1, 28, 28).Watch()
		grad := model.InputGrad(model.Forward(x).CrossEntropy(labels).Mean(), x)
		attacked := x.Detach().Add(grad.Sign().Scale(0.1)).Clamp(0, 1)
		_, err := model.Backward(model.Forward(attacked).CrossEntropy(labels).Mean(), nn.BackwardOptions{})
		require.NoError(b, err)
		_, err = engine.Step(b.Context())
		require.NoError(b, err)
		tape.Close()
	}
}
