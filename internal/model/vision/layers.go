package vision

import (
	"math"
	"strings"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// layout is that of a ResNet's activations.
const layout = ops.ChannelsLast

// standardise brings each channel of images [batch, channels, height, width] to (x - mean) / std.
func standardise(mean, std []float32) nn.Layer {
	variance := make([]float32, len(std))
	for i, s := range std {
		variance[i] = s * s
	}
	return nn.Func(func(x *ops.Tensor) *ops.Tensor {
		const negligible = 1e-30 // 0 would mean the default
		tape := x.Tape()
		stats := ops.RunningStats{Mean: tape.Tensor(device.Floats(mean), len(mean)), Variance: tape.Tensor(device.Floats(variance), len(std))}
		defer stats.Mean.Free()
		defer stats.Variance.Free()
		y, _ := x.BatchNorm(nil, nil, ops.BatchNormOptions{Eps: negligible, Running: stats, Evaluate: true})
		return y
	})
}

// conv returns a padded convolution with no bias, whose weights start as He's do: normal, with variance 2 / fan-out.
func conv(name string, in, out, kernel, stride int) nn.Layer {
	layer := nn.Conv2d(name, in, out, kernel, nn.ConvOptions{Stride: stride, Padding: kernel / 2, NoBias: true, Layout: layout})
	std := float32(math.Sqrt(2 / float64(out*kernel*kernel)))
	return respecified(layer, func(spec *zero.Spec, seed uint64) { spec.Init = nn.Normal(spec.Name, seed, std).Init })
}

// norm keeps its weight and bias in float32 at any precision, as PyTorch's autocast does.
func norm(name string, channels int) nn.Layer {
	layer := nn.BatchNorm(name, channels, nn.BatchNormOptions{Sync: true, Layout: layout})
	return respecified(layer, func(spec *zero.Spec, _ uint64) { spec.Precision = device.Float32 })
}

// silent starts a norm's weight at zero, so that a new block passes on its shortcut alone.
func silent(norm nn.Layer) nn.Layer {
	return respecified(norm, func(spec *zero.Spec, _ uint64) {
		if strings.HasSuffix(spec.Name, ".weight") {
			spec.Init = nn.Constant(spec.Name, 0).Init
		}
	})
}

func respecified(layer nn.Layer, change func(spec *zero.Spec, seed uint64)) nn.Layer {
	return nn.Layer{Forward: layer.Forward, Specs: func(seed uint64) []zero.Spec {
		specs := layer.Specs(seed)
		for i := range specs {
			change(&specs[i], seed)
		}
		return specs
	}}
}

// residual adds what a branch and a shortcut make of one input, and applies a ReLU.
func residual(branch, shortcut nn.Layer) nn.Layer {
	return nn.Layer{Specs: nn.Sequential(branch, shortcut).Specs, Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
		y, z := branch.Forward(m, x), shortcut.Forward(m, x)
		defer y.Free()
		if z != x {
			defer z.Free()
		}
		return y.AddReLU(z)
	}}
}

// recomputed returns the layer, run under [ops.Tape.Recompute] if wanted.
func recomputed(wanted bool, layer nn.Layer) nn.Layer {
	if !wanted {
		return layer
	}
	return nn.Layer{Specs: layer.Specs, Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
		return x.Tape().Recompute(func() *ops.Tensor { return layer.Forward(m, x) })
	}}
}
