package nn

import (
	"errors"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

// BackwardOptions holds what is optional in a model's backward.
type BackwardOptions struct {
	// Inputs, Grad and Retain are as in [ops.BackwardOptions].
	Inputs []*ops.Tensor
	Grad   *ops.Tensor
	Retain bool
	// InputsOnly computes no weight's gradient and opens no pass, so the engine is left as it was.
	// The inputs' gradients have the same bits either way.
	InputsOnly bool
	// Count, if set, says that the loss is a sum over so many samples. See [zero.Pass.Count].
	Count *int
}

// Backward adds the gradient of a loss to the model's engine, as one pass under the engine's loss scale. It
// returns the gradients of options.Inputs in float32, with that scale taken out again.
//
// Another engine's weights get no gradient. To train two engines on one loss, as in a GAN, call Backward on
// a model of each, the first time with Retain: each then has a pass and a loss scale of its own.
//
// A tape that has already failed still opens the pass, and fails it, so that the other ranks hear of it.
func (m *Model) Backward(loss *ops.Tensor, options BackwardOptions) ([]*ops.Tensor, error) {
	tape := loss.Tape()
	if options.InputsOnly {
		if options.Count != nil {
			tape.Fail(errors.New("backward: InputsOnly opens no pass for Count to count"))
		}
		return m.backward(loss, options, nil)
	}
	var grads []*ops.Tensor
	err := m.engine.Backward(tape.Context(), func(pass *zero.Pass) (err error) {
		if options.Count != nil {
			pass.Count(*options.Count)
		}
		grads, err = m.backward(loss, options, m.sinks(pass))
		return err
	})
	if err != nil {
		tape.Fail(err)
		return nil, err
	}
	return grads, nil
}

// InputGrad returns the gradient of a loss with respect to x, for an attack. It is [Model.Backward] with
// InputsOnly, leaving any error on the tape. Where the loss scale overflows, the gradient is not finite, and
// [ops.Tensor.Sign] makes that 0.
func (m *Model) InputGrad(loss, x *ops.Tensor) *ops.Tensor {
	grads, err := m.Backward(loss, BackwardOptions{Inputs: []*ops.Tensor{x}, InputsOnly: true})
	if err != nil {
		return loss.Tape().Fail(err)
	}
	return grads[0]
}

func (m *Model) backward(loss *ops.Tensor, options BackwardOptions, sinks func(ops.Weight) ops.Sink) ([]*ops.Tensor, error) {
	scale := float32(m.engine.LossScale())
	scaled := scaledFloat32(loss, scale)
	defer scaled.Free()
	grads, err := scaled.Backward(ops.BackwardOptions{Inputs: options.Inputs, Sinks: sinks, Grad: options.Grad, Retain: options.Retain})
	if err != nil {
		return nil, err
	}
	for i, grad := range grads {
		grads[i] = scaledFloat32(grad, 1/scale)
		grad.Free()
	}
	return grads, loss.Tape().Err()
}

// scaledFloat32 widens before it multiplies, since a loss scale is there to reach beyond float16's range.
func scaledFloat32(x *ops.Tensor, factor float32) *ops.Tensor {
	wide := x.Cast(device.Float32)
	if factor == 1 {
		return wide
	}
	defer wide.Free()
	return wide.Scale(factor)
}

// sinks sends the gradients of the engine's own weights to a pass.
func (m *Model) sinks(pass *zero.Pass) func(ops.Weight) ops.Sink {
	return func(w ops.Weight) ops.Sink {
		owner, _ := w.Owner.(owner)
		if owner.engine != m.engine {
			return nil
		}
		return func(grad device.Buffer) error { return pass.Add(owner.param, grad) }
	}
}
