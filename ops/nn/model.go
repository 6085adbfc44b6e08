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
	return &Model{engine, layer}, nil
}

// Forward runs the model on x, whose tape must be on the engine's device.
func (m *Model) Forward(x *ops.Tensor) *ops.Tensor { return m.layer.Forward(m, x) }

// Weight returns one of the engine's parameters as a tensor on a tape. Once a step or WriteMaster has changed the
// parameter, a backward that reads it would mix new weights with old activations, and is an error.
func (m *Model) Weight(tape *ops.Tape, name string) *ops.Tensor {
	param := m.engine.Param(name)
	if err := param.Err(); err != nil {
		return tape.Fail(err)
	}
	version := param.Version()
	return tape.Weight(ops.Weight{
		Name: name, Shape: param.Shape(), DType: param.DType(), Frozen: param.Frozen(), Owner: m.engine,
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
