// Package weights moves a model's weights between an engine and safetensors files, a piece at a time.
package weights

import (
	"context"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A Naming relates a model's parameters to the tensors in its files. The zero Naming stores each under its own name.
type Naming struct {
	// Holds reports whether a parameter belongs in the files at all, as only adapters do in peft's. Nil means all.
	Holds func(param string) bool
	// Stored returns the name of a parameter's tensor. Nil means the parameter's own.
	Stored func(param string) string
	// Ignored reports whether a stored tensor that is no parameter, such as a mask, may be left unread. Nil means none.
	Ignored func(stored string) bool
	// Counter reports whether a parameter is a scalar that counts, and is stored as I64. Where a file lacks it, or has it
	// in another type, it keeps its initial value. Nil means none.
	Counter func(param string) bool
	// Transposed reports whether a parameter is read as the transpose of its tensor. Nil means none.
	Transposed func(param string) bool
	// InPlace makes the folder the Source of frozen parameters, so it must stay open for as long as their engine.
	InPlace bool
}

// CountsBatches is the Counter of a model with BatchNorm.
func CountsBatches(param string) bool { return strings.HasSuffix(param, ".num_batches_tracked") }

func (n Naming) holds(param string) bool  { return n.Holds == nil || n.Holds(param) }
func (n Naming) counts(param string) bool { return n.Counter != nil && n.Counter(param) }

func (n Naming) stored(param string) string {
	if n.Stored == nil {
		return param
	}
	return n.Stored(param)
}

// InitFrom makes the specs that the naming holds take their initial values from a folder, which must have their tensors
// and no others but ignored ones, and stay open until the engine is made. A value that is not finite fails the engine
// when it is read. Errors name the file.
func InitFrom(folder *safetensors.Folder, specs []zero.Spec, naming Naming) error {
	wanted := map[string]bool{}
	for i, spec := range specs {
		if !naming.holds(spec.Name) {
			continue
		}
		name, initFrom := naming.stored(spec.Name), naming.initFloats
		if naming.counts(spec.Name) {
			initFrom = initCounter
		}
		if err := initFrom(folder, name, &specs[i]); err != nil {
			return err
		}
		wanted[name] = true
	}
	for _, name := range folder.Names() {
		if !wanted[name] && (naming.Ignored == nil || !naming.Ignored(name)) {
			return fmt.Errorf("%s: it has a tensor %q that the model lacks", folder.Path(name), name)
		}
	}
	return nil
}

func (n Naming) initFloats(folder *safetensors.Folder, name string, spec *zero.Spec) error {
	source, err := checkedSource(folder, name, spec.Shape, n.Transposed != nil && n.Transposed(spec.Name))
	if err != nil {
		return err
	}
	spec.Init = func(dst []float32, offset int) error { return source.Read(device.Floats(dst), offset) }
	if n.InPlace && spec.Frozen && spec.Kind == zero.Dense && spec.Storage.Len() == 0 {
		spec.Source = source
	}
	return nil
}

func initCounter(folder *safetensors.Folder, name string, spec *zero.Spec) error {
	n, ok, err := folder.Count(name)
	if ok {
		spec.Init = nn.Constant(name, float32(n)).Init
	}
	return err
}

// Finite reports whether no value is infinite or NaN.
func Finite(values []float32) bool {
	const exponent = 0x7f800000
	for _, v := range values {
		if math.Float32bits(v)&exponent == exponent {
			return false
		}
	}
	return true
}

// A Layout says what a file of weights holds, so that one can be written from a checkpoint with no model at hand.
// A trainer keeps it in its checkpoints as JSON, which makes the keys part of their format: they may be added to, but
// never change their meaning.
type Layout struct {
	// File is the name under which loaders look for it.
	File string `json:"file"`
	// Tensors are in the file's order, except that those of wider types go first.
	Tensors []Tensor `json:"tensors"`
	// Average says that a parameter's moving average, where it has one, takes the place of its weights.
	Average bool `json:"average,omitzero"`
}

// A Tensor is one parameter's weights, in its own shape.
type Tensor struct {
	Name  string `json:"name"`
	Param string `json:"param"`
	// Counter says that the parameter is one whole number, which is stored as a scalar of I64.
	Counter bool `json:"counter,omitzero"`
}

// Layout returns that of a file with those of the parameters that the naming holds.
func (n Naming) Layout(file string, params []string) Layout {
	l := Layout{File: file}
	for _, param := range params {
		if n.holds(param) {
			l.Tensors = append(l.Tensors, Tensor{Name: n.stored(param), Param: param, Counter: n.counts(param)})
		}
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
