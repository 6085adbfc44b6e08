package adversarial

import (
	"context"
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// A classifier runs a model on one rank. Its losses are sums, so that an image's gradient does not depend on
// the size of its batch.
type classifier struct {
	model  *nn.Model
	config vision.Config
	memory ops.Options
}

func newClassifier(w train.Worker, config vision.Config) (classifier, error) {
	model, err := nn.Bind(w.Engine, config.Layer(w.Recompute))
	return classifier{model, config, w.Tape}, err
}

// in returns the same classifier in a mode.
func (c classifier) in(mode nn.Mode) classifier {
	c.model = c.model.In(mode)
	return c
}

// input puts images on a new tape, which the caller must close.
func (c classifier) input(ctx context.Context, images []float32, noGrad bool) (*ops.Tape, *ops.Tensor) {
	options := c.memory
	options.NoGrad = noGrad
	tape, shape := ops.NewTape(ctx, options), c.config.Shape
	return tape, tape.Tensor(device.Floats(images), len(images)/shape.Len(), shape.Channels, shape.Height, shape.Width)
}

// gradient returns what an attack on batch follows. With weightsToo, each call is also a pass of the engine.
func (c classifier) gradient(ctx context.Context, batch *imageset.Batch, weightsToo bool) attack.Gradient {
	return func(grad, images []float32) error {
		tape, x := c.input(ctx, images, false)
		defer tape.Close()
		result, err := c.inputGradient(x, batch.Labels, weightsToo)
		if err != nil {
			return err
		}
		return result.CopyTo(device.Floats(grad))
	}
}

func (c classifier) inputGradient(x *ops.Tensor, labels []int32, weightsToo bool) (*ops.Tensor, error) {
	x = x.Watch()
	loss := c.model.Forward(x).CrossEntropy(labels).Sum()
	grads, err := c.model.Backward(loss, nn.BackwardOptions{Inputs: []*ops.Tensor{x}, InputsOnly: !weightsToo})
	if err != nil {
		return nil, err
	}
	return grads[0], nil
}

// learn is one pass of the engine, which it adds to a tally.
func (c classifier) learn(x *ops.Tensor, labels []int32, tally *train.Tally) error {
	logits := c.model.Forward(x)
	loss := logits.CrossEntropy(labels).Sum()
	if _, err := c.model.Backward(loss, nn.BackwardOptions{Count: new(len(labels))}); err != nil {
		return err
	}
	sum, err := loss.Item()
	if err != nil {
		return err
	}
	predicted, err := c.decide(logits)
	tally.Loss += sum
	tally.Correct += countEqual(predicted, labels)
	return err
}

// loss returns that of a batch, and takes no gradient.
func (c classifier) loss(ctx context.Context, batch *imageset.Batch) (float64, error) {
	tape, x := c.input(ctx, batch.Images, true)
	defer tape.Close()
	return c.model.Forward(x).CrossEntropy(batch.Labels).Sum().Item()
}

// predict returns the class of each image.
func (c classifier) predict(ctx context.Context, images []float32) ([]int32, error) {
	tape, x := c.input(ctx, images, true)
	defer tape.Close()
	return c.decide(c.model.Forward(x))
}

// noClass is the prediction from logits that overflowed. No attack can follow their gradient, so any real class
// might be counted as robust.
const noClass = -1

func (c classifier) decide(logits *ops.Tensor) ([]int32, error) {
	values, err := logits.Floats()
	classes := make([]int32, 0, len(values)/c.config.Classes)
	for row := range slices.Chunk(values, c.config.Classes) {
		class := noClass
		if greatest := slices.Max(row); math.Abs(float64(greatest)) <= math.MaxFloat32 {
			class = slices.Index(row, greatest)
		}
		classes = append(classes, int32(class))
	}
	return classes, err
}

func countEqual(predicted, labels []int32) (n float64) {
	for i, class := range predicted {
		if class == labels[i] {
			n++
		}
	}
	return n
}
