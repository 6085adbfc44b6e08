package adversarial

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// A classifier runs a model on one rank. Its losses are sums, so that an image's gradient does not depend on
// the size of its batch.
type classifier struct {
	model   *nn.Model
	config  vision.Config
	memory  ops.Options
	queried func(images int) // by an attack
}

func newClassifier(w train.Worker, config vision.Config) (classifier, error) {
	model, err := nn.Bind(w.Engine, config.Layer(w.Recompute))
	return classifier{model, config, w.Tape, func(int) {}}, err
}

// in returns the same classifier in a mode.
func (c classifier) in(mode nn.Mode) classifier {
	c.model = c.model.In(mode)
	return c
}

// tape returns a new one, which the caller must close.
func (c classifier) tape(ctx context.Context, noGrad bool) *ops.Tape {
	options := c.memory
	options.NoGrad = noGrad
	return ops.NewTape(ctx, options)
}

func (c classifier) input(tape *ops.Tape, images []float32) *ops.Tensor {
	shape := c.config.Shape
	return tape.Tensor(device.Floats(images), len(images)/shape.Len(), shape.Channels, shape.Height, shape.Width)
}

// An objective turns a batch's logits into the loss that an attack raises.
type objective func(logits *ops.Tensor) *ops.Tensor

func crossEntropy(labels []int32) objective {
	return func(logits *ops.Tensor) *ops.Tensor { return logits.CrossEntropy(labels).Sum() }
}

// divergence is TRADES' objective: how far the predictions are from those on the clean images.
func divergence(clean []float32) objective {
	return func(logits *ops.Tensor) *ops.Tensor {
		return logits.Tape().Tensor(device.Floats(clean), logits.Shape()...).KLDivergence(logits).Sum()
	}
}

// seeded is the objective whose gradient by the logits is what seed makes of them.
func seeded(seed func(logits []float32)) objective {
	return func(logits *ops.Tensor) *ops.Tensor {
		values, err := logits.Floats()
		if err != nil {
			return logits
		}
		seed(values)
		return logits.Mul(logits.Tape().Tensor(device.Floats(values), logits.Shape()...)).Sum()
	}
}

// gradient returns what an attack follows. With weightsToo, each call is also a pass of the engine.
func (c classifier) gradient(ctx context.Context, raise objective, weightsToo bool) attack.Gradient {
	return func(images []float32) error {
		defer c.queried(len(images) / c.config.Len())
		tape := c.tape(ctx, false)
		defer tape.Close()
		grad, err := c.inputGradient(c.input(tape, images), raise, weightsToo)
		if err != nil {
			return err
		}
		return grad.CopyTo(device.Floats(images))
	}
}

func (c classifier) inputGradient(x *ops.Tensor, raise objective, weightsToo bool) (*ops.Tensor, error) {
	x = x.Watch()
	grads, err := c.model.Backward(raise(c.model.Forward(x)), nn.BackwardOptions{Inputs: []*ops.Tensor{x}, InputsOnly: !weightsToo})
	if err != nil {
		return nil, err
	}
	return grads[0], nil
}

// learn is one pass of the engine on attacked images, which it adds to a tally. With a beta, the loss is TRADES':
//
//	cross-entropy(clean) + beta · KL(clean ‖ attacked)
func (c classifier) learn(attacked *ops.Tensor, clean func() *ops.Tensor, labels []int32, beta float64, tally *train.Tally) error {
	var logits, loss *ops.Tensor
	if beta == 0 {
		logits = c.model.Forward(attacked)
		loss = crossEntropy(labels)(logits)
	} else {
		natural := c.model.Forward(clean())
		logits = c.model.Forward(attacked)
		loss = crossEntropy(labels)(natural).Add(natural.KLDivergence(logits).Sum().Scale(float32(beta)))
	}
	if _, err := c.model.Backward(loss, nn.BackwardOptions{Count: new(len(labels))}); err != nil {
		return err
	}
	sum, err := loss.Item()
	if err != nil {
		return err
	}
	values, err := logits.Floats()
	tally.Loss += sum
	tally.Correct += countEqual(c.decide(values), labels)
	return err
}

// logits returns those of some images, and takes no gradient.
func (c classifier) logits(ctx context.Context, images []float32) ([]float32, error) {
	tape := c.tape(ctx, true)
	defer tape.Close()
	return c.model.Forward(c.input(tape, images)).Floats()
}

// decide returns the class of each image.
func (c classifier) decide(logits []float32) (classes []int32) {
	for row := range slices.Chunk(logits, c.config.Classes) {
		classes = append(classes, int32(attack.Class(row)))
	}
	return classes
}

func countEqual(predicted, labels []int32) (n float64) {
	for i, class := range predicted {
		if class == labels[i] {
			n++
		}
	}
	return n
}

// underAttack is a classifier as an [attack.Classifier].
type underAttack struct {
	ctx context.Context
	classifier
}

func (u underAttack) Logits(images []float32) ([]float32, error) {
	defer u.queried(len(images) / u.config.Len())
	return u.logits(u.ctx, images)
}

func (u underAttack) Gradient(images []float32, seed func([]float32)) error {
	return u.gradient(u.ctx, seeded(seed), false)(images)
}
