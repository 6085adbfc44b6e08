// Package vision defines the image classifiers, finds their weights, and saves them as timm would.
package vision

import (
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/picture"
	"github.com/zeroshard/zeroshard/ops/nn"
)

const (
	maxClasses    = 100_000
	maxNamesBytes = maxConfigBytes / 2 // in JSON, so that whatever is valid can be read back
)

// A Config is all that it takes to rebuild a classifier: the content of config.json.
type Config struct {
	Architecture string
	imageset.Shape
	Classes int
	// Names are those of the first classes, or of all. Nil means that they have only numbers.
	Names []string
	// Mean and Std, by channel, standardise a ResNet's pixels.
	Mean, Std []float32
	// CropPct and Filter are as in [picture.View].
	CropPct float64
	Filter  string
}

// An architecture is a family of networks, of which a Config picks one.
type architecture interface {
	// plain returns the configuration for data of a shape, which is zero if it has no one shape.
	plain(data imageset.Shape) Config
	// check covers all of c but its classes.
	check(c Config) error
	// backbone is all but the head, and gives each image so many features.
	backbone(c Config, level int) nn.Layer
	features() int
	recomputeLevels() int
	// head names the last layer, which is linear.
	head() string
	// document returns what marshals to config.json, and parse reads that back, but for the Architecture.
	document(c Config) any
	parse(text []byte) (Config, error)
}

var architectures = map[string]architecture{
	SmallCNN:         smallCNN{},
	"preactresnet18": preActResNet18,
	"resnet18":       resnet{basic, []int{2, 2, 2, 2}, 64},
	"resnet34":       resnet{basic, []int{3, 4, 6, 3}, 64},
	"resnet50":       resnet{bottleneck, []int{3, 4, 6, 3}, 64},
	"resnet101":      resnet{bottleneck, []int{3, 4, 23, 3}, 64},
	"resnet152":      resnet{bottleneck, []int{3, 8, 36, 3}, 64},
}

// familyOf returns nil for a name that is no architecture's.
func familyOf(name string) architecture {
	if family, ok := architectures[name]; ok {
		return family
	}
	return wideResNet(name)
}

// architectureNames is for a message.
const architectureNames = "small-cnn, preactresnet18, a WideResNet such as wrn-28-10, resnet18, resnet34, resnet50, resnet101, resnet152"

func (c Config) family() architecture { return familyOf(c.Architecture) }

// TakesDataShape reports whether a model is named by an architecture that is built for its data's images. The others are timm's
// ResNets, which have a shape of their own, and shrink it by 32.
func TakesDataShape(model string) bool {
	_, timm := familyOf(model).(resnet)
	return IsArchitecture(model) && !timm
}

func (c Config) validate() error {
	if err := c.family().check(c); err != nil {
		return err
	}
	names, _ := json.Marshal(c.Names) // Strings always marshal.
	switch bad := slices.IndexFunc(c.Names, func(name string) bool { return !utf8.ValidString(name) }); {
	case c.Classes < 2 || c.Classes > maxClasses:
		return fmt.Errorf("the number of classes is %d, and %s takes 2 to %d", c.Classes, c.Architecture, maxClasses)
	case len(c.Names) > c.Classes:
		return fmt.Errorf("there are %d names for %d classes", len(c.Names), c.Classes)
	case len(names) > maxNamesBytes:
		return fmt.Errorf("the names of the classes are over the limit of %d MiB", maxNamesBytes>>20)
	case bad >= 0:
		return fmt.Errorf("the class name %.80q is not UTF-8, so it cannot be saved", c.Names[bad])
	}
	return nil
}

// View says how a picture becomes the classifier's input.
func (c Config) View() picture.View {
	return picture.View{Channels: c.Channels, Height: c.Height, Width: c.Width, CropPct: c.CropPct, Filter: c.Filter}
}

// The recompute levels trade a pass's time for memory. None changes a bit of any result.
const (
	recomputeNothing = iota
	recomputeNorms   // and the activations after them
	recomputeBlocks  // and the stem
)

// RecomputeLevels returns how many levels, from 0 on, differ for this classifier.
func (c Config) RecomputeLevels() int { return c.family().recomputeLevels() }

// Layer returns the network, which maps images [batch, channels, height, width] with values in [0, 1] to logits.
func (c Config) Layer(level int) nn.Layer {
	return nn.Sequential(c.Backbone(level), nn.Linear(c.family().head(), c.Features(), c.Classes, nn.LinearOptions{}))
}

// Backbone returns the network without its head, which maps images to [batch, features].
func (c Config) Backbone(level int) nn.Layer { return c.family().backbone(c, level) }

// Features returns the number that the backbone gives an image.
func (c Config) Features() int { return c.family().features() }
