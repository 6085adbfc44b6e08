package weights

import (
	"context"
	"io"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/zero"
)

// A Layout says what a file of weights holds, so that one can be written from a checkpoint with no model at hand.
// A trainer keeps it in its checkpoints as JSON, which makes the keys part of their format: they may be added to, but
// never change their meaning.
type Layout struct {
	// File is the name under which loaders look for it.
	File string `json:"file"`
	// Tensors are in the file's order, except that those of wider types go first.
	Tensors []Tensor `json:"tensors"`
}

// A Tensor is one parameter's weights, in its own shape.
type Tensor struct {
	Name  string `json:"name"`
	Param string `json:"param"`
	// Counter says that the parameter is one whole number, which is stored as a scalar of I64.
	Counter bool `json:"counter,omitzero"`
}

// Layout returns that of a file with some parameters.
func (n Naming) Layout(file string, params []string) Layout {
	l := Layout{File: file}
	for _, param := range params {
		l.Tensors = append(l.Tensors, Tensor{Name: n.stored(param), Param: param, Counter: n.counts(param)})
	}
	return l
}

// Write writes the file. The source gives a parameter's values, and need not name them. Counters are read first, and
// then the rest, each in the layout's order.
func (l Layout) Write(w io.Writer, source func(param string) (safetensors.Tensor, error)) error {
	var tensors []safetensors.Tensor
	var counts []safetensors.Count
	for _, t := range l.Tensors {
		values, err := source(t.Param)
		if err != nil {
			return err
		}
		if values.Name = t.Name; !t.Counter {
			tensors = append(tensors, values)
			continue
		}
		var n [1]float32
		if err := values.ReadRows(n[:], 0, 1); err != nil {
			return err
		}
		counts = append(counts, safetensors.Count{Name: t.Name, Value: int64(n[0])})
	}
	return safetensors.Write(w, tensors, counts...)
}

// WriteMasters writes the file from an engine's master weights, in float32. One rank calls it, while the others wait
// in any call of the engine.
func (l Layout) WriteMasters(ctx context.Context, w io.Writer, engine *zero.Engine) error {
	return l.Write(w, func(name string) (safetensors.Tensor, error) {
		param := engine.Param(name)
		return safetensors.Tensor{Shape: param.Shape(), ReadRows: func(dst []float32, lo, hi int) error {
			if len(param.Shape()) == 0 {
				return param.ReadMaster(ctx, dst)
			}
			return param.Rows(lo, hi).ReadMaster(ctx, dst)
		}}, param.Err()
	})
}
