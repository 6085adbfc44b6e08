package vision

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A resnet is a stem, stages of residual blocks, and a head. Each stage after the first has twice the width of the
// one before, and half the resolution.
type resnet struct {
	branch []convolution // of each block
	depths []int         // blocks in each stage
	width  int           // of the first stage
}

// A convolution is one of those in a block's branch.
type convolution struct {
	kernel   int
	widening int  // its output channels, over the stage's width
	strided  bool // it is the one that lowers the resolution, in a block that does
}

var (
	basic      = []convolution{{3, 1, true}, {3, 1, false}}
	bottleneck = []convolution{{1, 1, false}, {3, 1, true}, {1, 4, false}}
)

const stemWidth = 64

// plain gives the usual treatment of ImageNet, which torchvision's weights and most of timm's expect.
func (resnet) plain(imageset.Shape) Config {
	return Config{
		Shape: imageset.Shape{Channels: 3, Height: 224, Width: 224}, Classes: 1000,
		Mean: []float32{0.485, 0.456, 0.406}, Std: []float32{0.229, 0.224, 0.225}, CropPct: 0.875, Filter: "bilinear",
	}
}

func (resnet) check(c Config) error {
	const minSide, maxSide, minCrop = 32, 2048, 0.25
	switch {
	case min(c.Height, c.Width) < minSide || max(c.Height, c.Width) > maxSide || c.Channels != 3:
		return fmt.Errorf("images are %v, and %s takes 3 channels of %d to %d pixels a side", c.Shape, c.Architecture, minSide, maxSide)
	case c.CropPct < minCrop || c.CropPct > 1:
		return fmt.Errorf("crop_pct is %v, and must be from %v to 1", c.CropPct, minCrop)
	case c.Filter != "bilinear" && c.Filter != "bicubic":
		return fmt.Errorf("interpolation is %.40q, and must be bilinear or bicubic", c.Filter)
	}
	return c.checkStatistics()
}

func (c Config) checkStatistics() error {
	const minStd = 1e-4
	switch {
	case len(c.Mean) != c.Channels || len(c.Std) != c.Channels:
		return fmt.Errorf("mean and std have %d and %d values, and not one for each of %d channels", len(c.Mean), len(c.Std), c.Channels)
	case slices.Min(c.Std) < minStd || slices.Max(c.Std) > 1/minStd:
		return fmt.Errorf("std is %v, and must be from %v to %v", c.Std, minStd, 1/minStd)
	}
	return nil
}

func (resnet) recomputeLevels() int { return recomputeBlocks + 1 }
func (resnet) head() string         { return "fc" }

// channels returns the number that a stage's blocks put out.
func (r resnet) channels(stage int) int { return r.width << stage * r.branch[len(r.branch)-1].widening }
func (r resnet) features() int          { return r.channels(len(r.depths) - 1) }

func (r resnet) backbone(c Config, level int) nn.Layer {
	pool := nn.MaxPool2d(ops.Window{Size: 3, Stride: 2, Padding: 1, Layout: layout})
	stem := nn.Sequential(
		standardise(c.Mean, c.Std), nn.Func((*ops.Tensor).ToChannelsLast), conv("conv1", c.Channels, stemWidth, 7, 2),
		recomputed(level == recomputeNorms, nn.Sequential(norm("bn1", stemWidth), nn.ReLU(), pool)),
	)
	layers, in := []nn.Layer{recomputed(level == recomputeBlocks, stem)}, stemWidth
	for stage, depth := range r.depths {
		for i := range depth {
			block := r.block(fmt.Sprintf("layer%d.%d", stage+1, i), in, r.width<<stage, strideOf(stage, i), level)
			layers, in = append(layers, recomputed(level == recomputeBlocks, block)), r.channels(stage)
		}
	}
	return nn.Sequential(append(layers, nn.GlobalAvgPool2d(layout), nn.Flatten())...)
}

// strideOf returns that of a stage's block.
func strideOf(stage, block int) int {
	if stage > 0 && block == 0 {
		return 2
	}
	return 1
}

func (r resnet) block(name string, in, width, stride, level int) nn.Layer {
	var branch, between []nn.Layer
	var lastNorm nn.Layer
	out := in
	for i, c := range r.branch {
		step := 1
		if c.strided {
			step = stride
		}
		// A span that is recomputed saves its result. This one's is saved anyway, for the norm that follows.
		span := nn.Sequential(append(between, conv(fmt.Sprintf("%s.conv%d", name, i+1), out, width*c.widening, c.kernel, step))...)
		branch, out = append(branch, recomputed(level == recomputeNorms, span)), width*c.widening
		lastNorm = norm(fmt.Sprintf("%s.bn%d", name, i+1), out)
		between = []nn.Layer{lastNorm, nn.ReLU()}
	}
	shortcut := nn.Sequential()
	if stride != 1 || in != out {
		shortcut = nn.Sequential(conv(name+".downsample.0", in, out, 1, stride), norm(name+".downsample.1", out))
	}
	addReLU := func(y ...*ops.Tensor) *ops.Tensor { return y[0].AddReLU(y[1]) }
	return nn.Parallel(addReLU, nn.Sequential(append(branch, zeroInit(lastNorm))...), shortcut)
}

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
	return withSpecs(layer, func(spec *zero.Spec, seed uint64) { spec.Init = nn.Normal(spec.Name, seed, std).Init })
}

// norm keeps its weight and bias in float32 at any precision, as PyTorch's autocast does.
func norm(name string, channels int) nn.Layer {
	layer := nn.BatchNorm(name, channels, nn.BatchNormOptions{Sync: true, Layout: layout})
	return withSpecs(layer, func(spec *zero.Spec, _ uint64) { spec.Precision = device.Float32 })
}

// zeroInit starts a norm's weight at zero, so that a new block passes on its shortcut alone.
func zeroInit(norm nn.Layer) nn.Layer {
	return withSpecs(norm, func(spec *zero.Spec, _ uint64) {
		if strings.HasSuffix(spec.Name, ".weight") {
			spec.Init = nn.Constant(spec.Name, 0).Init
		}
	})
}

func withSpecs(layer nn.Layer, change func(spec *zero.Spec, seed uint64)) nn.Layer {
	return nn.Layer{Forward: layer.Forward, Specs: func(seed uint64) []zero.Spec {
		specs := layer.Specs(seed)
		for i := range specs {
			change(&specs[i], seed)
		}
		return specs
	}}
}

func recomputed(wanted bool, layer nn.Layer) nn.Layer {
	if wanted {
		return nn.Recompute(layer)
	}
	return layer
}
