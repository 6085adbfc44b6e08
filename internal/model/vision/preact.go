package vision

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// A preActivated is a ResNet for small images, whose blocks normalise and activate before each convolution (He et al. 2016,
// "Identity Mappings in Deep Residual Networks"). Each stage after the first halves the resolution.
type preActivated struct {
	stem   int   // channels
	widths []int // of the stages
	depth  int   // blocks in each
	// projectsActivated says that a shortcut's convolution takes the block's activated input, rather than the input itself.
	projectsActivated bool
	// The names of a block, as a format for its stage and place, and of its shortcut, the last norm and the head.
	block, shortcut, lastNorm, linear string
}

// preActResNet18 is that of Wong, Rice and Kolter's adversarial training, as RobustBench has it.
var preActResNet18 = preActivated{
	stem: 64, widths: []int{64, 128, 256, 512}, depth: 2,
	block: "layer%d.%d", shortcut: "shortcut.0", lastNorm: "bn", linear: "linear",
}

// wideName matches a WideResNet's depth and widening factor.
var wideName = regexp.MustCompile(`^wrn-([1-9]\d)-([1-9]|1\d|20)$`)

// wideResNet returns the one that a name such as wrn-28-10 stands for, as TRADES and RobustBench have it, or else nil.
func wideResNet(name string) architecture {
	match := wideName.FindStringSubmatch(name)
	if match == nil {
		return nil
	}
	depth, _ := strconv.Atoi(match[1]) // They are digits.
	k, _ := strconv.Atoi(match[2])
	if depth%6 != 4 {
		return nil
	}
	return preActivated{
		stem: 16, widths: []int{16 * k, 32 * k, 64 * k}, depth: depth / 6, projectsActivated: true,
		block: "block%d.layer.%d", shortcut: "convShortcut", lastNorm: "bn1", linear: "fc",
	}
}

func (preActivated) plain(data imageset.Shape) Config {
	return Config{Shape: cmp.Or(data, imageset.Shape{Channels: 3, Height: 32, Width: 32})}
}

// check leaves the last stage at least 2×2, so that even one image has a variance there.
func (preActivated) check(c Config) error {
	if err := c.checkSmall(16); err != nil || c.Mean == nil && c.Std == nil {
		return err
	}
	return c.checkStatistics()
}

func (preActivated) recomputeLevels() int { return recomputeBlocks + 1 }
func (p preActivated) features() int      { return p.widths[len(p.widths)-1] }
func (p preActivated) head() string       { return p.linear }

func (p preActivated) backbone(c Config, level int) nn.Layer {
	var layers []nn.Layer
	if c.Mean != nil {
		layers = append(layers, standardise(c.Mean, c.Std))
	}
	layers = append(layers, nn.Func((*ops.Tensor).ToChannelsLast), conv("conv1", c.Channels, p.stem, 3, 1))
	in := p.stem
	for stage, width := range p.widths {
		for i := range p.depth {
			block := p.residual(fmt.Sprintf(p.block, stage+1, i), in, width, strideOf(stage, i), level)
			layers, in = append(layers, recomputed(level == recomputeBlocks, block)), width
		}
	}
	return nn.Sequential(append(layers, norm(p.lastNorm, in), nn.ReLU(), nn.GlobalAvgPool2d(layout), nn.Flatten())...)
}

func (p preActivated) residual(name string, in, out, stride, level int) nn.Layer {
	span := func(layers ...nn.Layer) nn.Layer {
		return recomputed(level == recomputeNorms, nn.Sequential(layers...))
	}
	activate := nn.Sequential(norm(name+".bn1", in), nn.ReLU())
	first := conv(name+".conv1", in, out, 3, stride)
	second := span(norm(name+".bn2", out), nn.ReLU(), conv(name+".conv2", out, out, 3, 1))
	if in == out {
		return nn.Residual(span(activate, first), second)
	}
	add := func(y ...*ops.Tensor) *ops.Tensor { return y[0].Add(y[1]) }
	shortcut := conv(name+"."+p.shortcut, in, out, 1, stride)
	if p.projectsActivated {
		return nn.Sequential(activate, nn.Parallel(add, nn.Sequential(first, second), shortcut))
	}
	return nn.Parallel(add, nn.Sequential(span(activate, first), second), shortcut)
}

// A standardisedDocument has the statistics that the weights were trained with, if they were trained with any.
type standardisedDocument struct {
	smallDocument
	Mean []float32 `json:"mean,omitempty"`
	Std  []float32 `json:"std,omitempty"`
}

func (preActivated) document(c Config) any { return standardisedDocument{documentOf(c), c.Mean, c.Std} }

func (preActivated) parse(text []byte) (Config, error) {
	var d standardisedDocument
	err := unmarshal(text, &d)
	return Config{Shape: d.Shape, Classes: d.Classes, Names: d.Names, Mean: d.Mean, Std: d.Std}, err
}
