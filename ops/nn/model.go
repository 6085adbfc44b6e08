package nn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

// A Model is a layer joined to the engine that keeps its parameters on one rank.
type Model struct {
	engine *zero.Engine
	layer  Layer
	mode   Mode

	tileRows int
	padding  []bool
	seed     func() uint64 // of the next random choice
}

// Bind joins a layer to an engine, which must have all its parameters and may have others.
func Bind(engine *zero.Engine, layer Layer) (*Model, error) {
	if layer.Forward == nil {
		return nil, errors.New("a Layer needs a Forward")
	}
	for _, spec := range layer.specs(0) {
		switch param := engine.Param(spec.Name); {
		case param.Err() != nil:
			return nil, param.Err()
		case !slices.Equal(param.Shape(), spec.Shape):
			return nil, fmt.Errorf("parameter %q has shape %v in the engine and %v in the layer", spec.Name, param.Shape(), spec.Shape)
		}
	}
	return &Model{engine: engine, layer: layer, tileRows: TileRows, seed: freshSeeds(engine)}, nil
}

// Engine returns the engine that the model is bound to.
func (m *Model) Engine() *zero.Engine { return m.engine }

// Forward runs the model on x, whose tape must be on the engine's device.
func (m *Model) Forward(x *ops.Tensor) *ops.Tensor { return m.layer.Forward(m, x) }

// Weight returns one of the engine's parameters as a tensor on a tape. Once a step or WriteMaster has changed the
// parameter, a backward that reads it would mix new weights with old activations, and is an error.
func (m *Model) Weight(tape *ops.Tape, name string) *ops.Tensor {
	return m.weight(tape, m.engine.Param(name))
}

// Pick is [Model.Weight] for any rows of a sparse parameter, as in an embedding's lookup: see [zero.Param.Pick].
func (m *Model) Pick(tape *ops.Tape, name string, rows []int) *ops.Tensor {
	return m.weight(tape, m.engine.Param(name).Pick(rows))
}

// TileRows is the height of a tile, and so the rows that a budget must have room to lease. It owes nothing to the chunk
// size, so that what is summed tile by tile does not either.
const TileRows = 1024

// Tiled returns the same model with tiles of another height, of at least 1. Taller ones take more memory, and fewer launches
// on a GPU. They change the order of sums.
func (m *Model) Tiled(rows int) *Model {
	tiled := *m
	tiled.tileRows = max(rows, 1)
	return &tiled
}

// Tiles returns a parameter cut into consecutive runs of [TileRows], or what [Model.Tiled] says. The last may be shorter.
// They are for an operator such as [ops.Tape.Embedding]. Each is like the result of [Model.Weight], but leases and adds to
// its own rows only. There is always at least one: after an error, a placeholder.
func (m *Model) Tiles(tape *ops.Tape, name string) []*ops.Tensor {
	param := m.engine.Param(name)
	shape := param.Shape()
	if len(shape) == 0 || shape[0] == 0 {
		return []*ops.Tensor{m.weight(tape, param)}
	}
	var tiles []*ops.Tensor
	for lo := 0; lo < shape[0]; lo += m.tileRows {
		tiles = append(tiles, m.weight(tape, param.Rows(lo, min(lo+m.tileRows, shape[0]))))
	}
	return tiles
}

// An owner says where a weight's gradient goes.
type owner struct {
	engine *zero.Engine
	param  *zero.Param
}

func (m *Model) weight(tape *ops.Tape, param *zero.Param) *ops.Tensor {
	if err := param.Err(); err != nil {
		return tape.Fail(err)
	}
	version := param.Version()
	return tape.Weight(ops.Weight{
		Name: param.Name(), Shape: param.Shape(), DType: param.DType(), Encoding: param.Encoding(), Frozen: param.Frozen(), Owner: owner{m.engine, param},
		Lease: func(ctx context.Context) (device.Buffer, func(), error) {
			if param.Version() != version {
				return device.Buffer{}, nil, errors.New("it has changed since the forward pass: run backward before Step or WriteMaster")
			}
			lease, err := param.Acquire(ctx)
			if err != nil {
				return device.Buffer{}, nil, err
			}
			return lease.Buffer(), lease.Release, nil
		},
	})
}

// Buffer returns a copy of the present values of a [zero.Buffer], as a constant. So a backward is not affected by
// what is set later.
func (m *Model) Buffer(tape *ops.Tape, name string) *ops.Tensor {
	param := m.engine.Param(name)
	lease, err := param.Acquire(tape.Context())
	if err != nil {
		return tape.Fail(err)
	}
	defer lease.Release()
	return tape.Tensor(lease.Buffer(), param.Shape()...)
}

// SetBuffer replaces this rank's values of a [zero.Buffer] with x's, if the mode is Training. An error goes on x's tape.
func (m *Model) SetBuffer(name string, x *ops.Tensor) {
	if m.mode != Training {
		return
	}
	x.Tape().Apply(ops.Op{
		Name: "set buffer", Inputs: []*ops.Tensor{x}, Shape: []int{0}, DType: x.DType(), Once: true,
		Forward: func(c ops.Call) error { return m.engine.Param(name).SetBuffer(c.Context, c.In[0]) },
	}).Free()
}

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
