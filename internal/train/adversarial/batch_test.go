package adversarial

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// Attacks fill their batches with whichever images still stand, and a score must not depend on the ranks.
func TestAnImagesGradientDoesNotDependOnItsBatch(t *testing.T) {
	for _, name := range []string{vision.SmallCNN, "wrn-10-2", "resnet18"} {
		model, err := vision.Find(t.Context(), vision.Request{Model: name, Data: imageset.Shape{Channels: 3, Height: 32, Width: 32}, Size: 32, Classes: 10})
		require.NoError(t, err)
		for i, spec := range model.Specs {
			if len(spec.Shape) == 1 && spec.Kind == zero.Dense { // A new ResNet's branches would add nothing.
				model.Specs[i].Init = nn.Normal(spec.Name, 1, 1).Init
			}
		}
		engine, err := zero.New(t.Context(), comm.Single(), model.Specs, zero.Config{Rule: optim.NewSGD(1)})
		require.NoError(t, err)
		defer engine.Abort()
		c, err := newClassifier(train.Worker{Engine: engine}, model.Config)
		require.NoError(t, err)
		images := make([]float32, 20*model.Config.Len())
		random.New(0, "images").Uniform(images, 0, 0, 1)
		last := func(n int) []float32 {
			batch := slices.Clone(images[len(images)-n*model.Config.Len():])
			require.NoError(t, underAttack{t.Context(), c.in(nn.Evaluation)}.Gradient(batch, func([]float32) {}))
			return batch[len(batch)-model.Config.Len():]
		}
		want := last(20)
		for _, n := range []int{1, 2, 7} {
			require.True(t, slices.Equal(want, last(n)), "%s at %d", name, n)
		}
	}
}
