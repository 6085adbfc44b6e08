package pretrained

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/zeroshard/zeroshard/internal/format/picture"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// ResNetOptions fits a ResNet to a task. The zero value keeps it as it is.
type ResNetOptions struct {
	// Classes, unless it is 0 or the number that the weights are for, asks for a new head.
	Classes int
	// Size is the side of its images, for [ResNet.Pixels] and the saved config. Zero keeps the model's own.
	Size int
	// Recompute saves only each block's input for backward, and computes the rest again. No bit changes.
	Recompute bool
	// Seed decides the weights that come from no file.
	Seed uint64
}

// A ResNet is an image classifier, with the parameter names of timm and torchvision. Its BatchNorm trains on the
// statistics of all ranks together, so all must make the same passes.
type ResNet struct {
	model *vision.Model
	level int // of recomputation
}

// OpenResNet opens a folder, or else a name on the hub such as "timm/resnet50.a1_in1k". The names "resnet18" to "resnet152"
// give random weights.
func OpenResNet(ctx context.Context, name string, options ResNetOptions) (*ResNet, error) {
	model, err := vision.Find(ctx, vision.Request{Model: name, Classes: options.Classes, Size: options.Size, Seed: options.Seed})
	if err != nil {
		return nil, err
	}
	if vision.TakesDataShape(model.Config.Architecture) {
		model.Close()
		return nil, fmt.Errorf("%s is a %s, and not one of timm's ResNets", name, model.Config.Architecture)
	}
	m := &ResNet{model: model}
	if options.Recompute {
		m.level = model.Config.RecomputeLevels() - 1
	}
	return m, nil
}

// Close closes the model's file.
func (m *ResNet) Close() { m.model.Close() }

// Specs returns the parameters, with their values from the file.
func (m *ResNet) Specs() []zero.Spec { return slices.Clone(m.model.Specs) }

// Width returns the number of features that the backbone gives an image.
func (m *ResNet) Width() int { return m.model.Config.Features() }

// Size returns the height and width of its images.
func (m *ResNet) Size() (height, width int) { return m.model.Config.Height, m.model.Config.Width }

// Layer returns the classifier. It takes images [batch, 3, height, width] with values from 0 to 1, which it standardises
// itself, to logits [batch, classes]. Its Specs are the model's, for any seed.
func (m *ResNet) Layer() nn.Layer { return m.withWeights(m.model.Config.Layer(m.level)) }

// Backbone is [ResNet.Layer] without the head, and gives features [batch, width].
func (m *ResNet) Backbone() nn.Layer { return m.withWeights(m.model.Config.Backbone(m.level)) }

// withWeights takes a layer whose parameters are the first of the model's.
func (m *ResNet) withWeights(layer nn.Layer) nn.Layer {
	n := len(layer.Specs(0))
	return nn.Layer{Forward: layer.Forward, Specs: func(uint64) []zero.Spec { return m.Specs()[:n] }}
}

// Pixels decodes a JPEG or a PNG, and resizes and crops it as timm does for evaluation. The result is one image for the layers.
func (m *ResNet) Pixels(file io.Reader) ([]float32, error) {
	decoded, err := picture.Decode(file)
	if err != nil {
		return nil, err
	}
	view := m.model.Config.View()
	pixels := make([]float32, view.Channels*view.Height*view.Width)
	view.Render(pixels, decoded, picture.Jitter{})
	return pixels, nil
}

// Save writes a folder that timm loads. The engine must have the head too. It is collective, as [SaveWeights] is.
func (m *ResNet) Save(ctx context.Context, engine *zero.Engine, dir string) error {
	config := func(w io.Writer) error { return json.NewEncoder(w).Encode(m.model.Config) }
	return saveFolder(ctx, engine, dir, stateDict.Layout(hub.Stem+safetensors.Suffix, names(m.model.Specs)), safetensors.Files{hub.Config: config})
}
