// Package vision defines the image classifiers, and opens saved ones.
package vision

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/zeroshard/zeroshard/internal/imageset"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// SmallCNN names the default architecture.
const SmallCNN = "small-cnn"

const (
	minSide, maxSide = 4, 256
	maxChannels      = 4
	maxClasses       = 256
	maxConfigBytes   = 1 << 20
)

// A Config is all that it takes to rebuild a classifier: the content of config.json.
type Config struct {
	Architecture string `json:"architecture"`
	imageset.Shape
	Classes int `json:"classes"`
}

func readConfig(r io.Reader) (c Config, err error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxConfigBytes+1))
	if err != nil {
		return c, err
	}
	if len(text) > maxConfigBytes {
		return c, errors.New("it is over the limit of 1 MiB")
	}
	if err := json.Unmarshal(text, &c); err != nil {
		return c, fmt.Errorf("it does not describe a model (%w)", err)
	}
	return c, c.validate()
}

func (c Config) validate() error {
	switch {
	case c.Architecture != SmallCNN:
		return fmt.Errorf("the architecture is %q, and only %s is known", c.Architecture, SmallCNN)
	case min(c.Height, c.Width) < minSide || max(c.Height, c.Width) > maxSide || c.Channels < 1 || c.Channels > maxChannels:
		return fmt.Errorf("images are %v, and %s takes 1 to %d channels of %d to %d pixels a side", c.Shape, SmallCNN, maxChannels, minSide, maxSide)
	case c.Classes < 2 || c.Classes > maxClasses:
		return fmt.Errorf("the number of classes is %d, and %s takes 2 to %d", c.Classes, SmallCNN, maxClasses)
	}
	return nil
}

// Fits reports why the classifier cannot take a set, if it cannot.
func (c Config) Fits(set *imageset.Set) error {
	if shape, _ := set.Shape(); shape != c.Shape {
		return fmt.Errorf("the images are %v, and the model takes %v", shape, c.Shape)
	}
	if set.Classes() > c.Classes {
		return fmt.Errorf("the labels go up to %d, and the model has classes 0 to %d", set.Classes()-1, c.Classes-1)
	}
	return nil
}

// Layer returns the network, which maps images with values in [0, 1] to logits.
func (c Config) Layer() nn.Layer {
	halve := nn.ConvOptions{Stride: 2, Padding: 1}
	return nn.Sequential(
		nn.Conv2d("conv1", c.Channels, 16, 4, halve), nn.GroupNorm("norm1", 4, 16, nn.GroupNormOptions{}), nn.ReLU(),
		nn.Conv2d("conv2", 16, 32, 4, halve), nn.GroupNorm("norm2", 8, 32, nn.GroupNormOptions{}), nn.ReLU(),
		nn.Flatten(),
		nn.Linear("fc1", 32*(c.Height/4)*(c.Width/4), 100, nn.LinearOptions{}), nn.ReLU(),
		nn.Linear("fc2", 100, c.Classes, nn.LinearOptions{}),
	)
}
