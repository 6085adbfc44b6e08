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
	return &Model{engine: engine, layer: layer}, nil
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

// TileRows is the height of a tile, and so the rows that a budget must have room to lease. It is fixed, so that what is
// summed tile by tile does not depend on the chunk size.
const TileRows = 1024

// Tiles returns a parameter cut into consecutive runs of [TileRows], the last perhaps shorter, for an operator such as
// [ops.Tape.Embedding]. Each is like the result of [Model.Weight], but leases and adds to its own rows only.
// There is always at least one: after an error, a placeholder.
func (m *Model) Tiles(tape *ops.Tape, name string) []*ops.Tensor {
	param := m.engine.Param(name)
	shape := param.Shape()
	if len(shape) == 0 || shape[0] == 0 {
		return []*ops.Tensor{m.weight(tape, param)}
	}
	var tiles []*ops.Tensor
	for lo := 0; lo < shape[0]; lo += TileRows {
		tiles = append(tiles, m.weight(tape, param.Rows(lo, min(lo+TileRows, shape[0]))))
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
		Name: param.Name(), Shape: param.Shape(), DType: param.DType(), Frozen: param.Frozen(), Owner: owner{m.engine, param},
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
