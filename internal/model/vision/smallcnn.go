package vision

import (
	"cmp"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// SmallCNN names the default architecture.
const SmallCNN = "small-cnn"

type smallCNN struct{}

func (smallCNN) plain(data imageset.Shape) Config {
	return Config{Shape: cmp.Or(data, imageset.Shape{Channels: 3, Height: 64, Width: 64})}
}

func (smallCNN) check(c Config) error { return c.checkSmall(4) }

// checkSmall is the check of an architecture that takes its data's shape.
func (c Config) checkSmall(minSide int) error {
	const maxSide = 256
	if min(c.Height, c.Width) < minSide || max(c.Height, c.Width) > maxSide || c.Channels != 1 && c.Channels != 3 {
		return fmt.Errorf("images are %v, and %s takes 1 or 3 channels of %d to %d pixels a side", c.Shape, c.Architecture, minSide, maxSide)
	}
	return nil
}

func (smallCNN) recomputeLevels() int { return 1 }
func (smallCNN) features() int        { return 100 }
func (smallCNN) head() string         { return "fc2" }

func (s smallCNN) backbone(c Config, _ int) nn.Layer {
	halve := nn.ConvOptions{Stride: 2, Padding: 1}
	return nn.Sequential(
		nn.Conv2d("conv1", c.Channels, 16, 4, halve), nn.GroupNorm("norm1", 4, 16, nn.GroupNormOptions{}), nn.ReLU(),
		nn.Conv2d("conv2", 16, 32, 4, halve), nn.GroupNorm("norm2", 8, 32, nn.GroupNormOptions{}), nn.ReLU(),
		nn.Flatten(),
		nn.Linear("fc1", 32*(c.Height/4)*(c.Width/4), s.features(), nn.LinearOptions{}), nn.ReLU(),
	)
}

type smallDocument struct {
	Architecture string `json:"architecture"`
	imageset.Shape
	Classes int      `json:"classes"`
	Names   []string `json:"label_names,omitempty"`
}

func documentOf(c Config) smallDocument {
	return smallDocument{c.Architecture, c.Shape, c.Classes, c.Names}
}

func (smallCNN) document(c Config) any { return documentOf(c) }

func (smallCNN) parse(text []byte) (Config, error) {
	var d smallDocument
	err := unmarshal(text, &d)
	return Config{Shape: d.Shape, Classes: d.Classes, Names: d.Names}, err
}
