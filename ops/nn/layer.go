package nn

import (
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

// A Layer is a network or a part of one. A program writes its own by filling in both functions.
type Layer struct {
	// Specs returns the layer's parameters in order of use. Only their initial values depend on the seed.
	// To [Sequential], [Frozen] and [Bind], nil means that there are none.
	Specs func(seed uint64) []zero.Spec
	// Forward computes the layer's output, with parameters from [Model.Weight]. It leaves x to its caller.
	Forward func(m *Model, x *ops.Tensor) *ops.Tensor
}

func (l Layer) specs(seed uint64) []zero.Spec {
	if l.Specs == nil {
		return nil
	}
	return l.Specs(seed)
}

// Func returns a layer with no parameters.
func Func(forward func(x *ops.Tensor) *ops.Tensor) Layer {
	return Layer{
		Specs:   func(uint64) []zero.Spec { return nil },
		Forward: func(_ *Model, x *ops.Tensor) *ops.Tensor { return forward(x) },
	}
}

// Sequential feeds each layer's output to the next, and then frees it. A layer that wants to keep its input or
// output for later keeps a view of it, such as [ops.Tensor.Reshape] gives. For that view to be usable in
// [BackwardOptions].Inputs, the layer must compute its output from it.
func Sequential(layers ...Layer) Layer {
	layers = slices.Clone(layers)
	return Layer{
		Specs: specsOf(layers),
		Forward: func(m *Model, input *ops.Tensor) *ops.Tensor {
			x := input
			for _, layer := range layers {
				if x.Tape().Err() != nil {
					break // a placeholder has no shape for a layer to look at
				}
				y := layer.Forward(m, x)
				if x != input && x != y {
					x.Free()
				}
				x = y
			}
			return x
		},
	}
}

// Parallel feeds one input to each of some branches in turn, and returns what join makes of their outputs, which it then frees.
func Parallel(join func(outputs ...*ops.Tensor) *ops.Tensor, branches ...Layer) Layer {
	branches = slices.Clone(branches)
	return Layer{Specs: specsOf(branches), Forward: func(m *Model, x *ops.Tensor) (y *ops.Tensor) {
		outputs := make([]*ops.Tensor, len(branches))
		for i, branch := range branches {
			if outputs[i] = branch.Forward(m, x); x.Tape().Err() != nil {
				return x.Tape().Fail(nil)
			}
		}
		y = join(outputs...)
		for _, output := range outputs {
			if output != x && output != y {
				output.Free()
			}
		}
		return y
	}}
}

// Residual returns x + branch(x), where the branch is some layers in sequence.
func Residual(branch ...Layer) Layer {
	return Parallel(func(y ...*ops.Tensor) *ops.Tensor { return y[0].Add(y[1]) }, Sequential(), Sequential(branch...))
}

// Recompute returns a layer that saves only its input and output for backward, and computes the rest again. No bit changes.
// See [ops.Tape.Recompute].
func Recompute(layer Layer) Layer {
	return Layer{Specs: layer.Specs, Forward: func(m *Model, x *ops.Tensor) *ops.Tensor {
		return x.Tape().Recompute(func() *ops.Tensor { return layer.Forward(m, x) })
	}}
}

func specsOf(layers []Layer) func(seed uint64) []zero.Spec {
	return func(seed uint64) (specs []zero.Spec) {
		for _, layer := range layers {
			specs = append(specs, layer.specs(seed)...)
		}
		return withoutTies(specs)
	}
}

// withoutTies keeps the first spec of a shared parameter. Specs that agree only in name are a mistake, and
// all stay for the engine to refuse.
func withoutTies(specs []zero.Spec) []zero.Spec {
	seen := map[string]zero.Spec{}
	return slices.DeleteFunc(specs, func(spec zero.Spec) bool {
		first, tied := seen[spec.Name]
		if !tied {
			seen[spec.Name] = spec
		}
		return tied && slices.Equal(spec.Shape, first.Shape) &&
			spec.Kind == first.Kind && spec.Frozen == first.Frozen && spec.Precision == first.Precision && spec.Group == first.Group
	})
}

// Frozen returns the layer with all its parameters frozen. Gradients still flow through it.
func Frozen(layer Layer) Layer {
	return Layer{Forward: layer.Forward, Specs: func(seed uint64) []zero.Spec {
		specs := slices.Clone(layer.specs(seed))
		for i := range specs {
			specs[i].Frozen = true
		}
		return specs
	}}
}

// Uniform describes a parameter whose values start spread evenly between -bound and bound. They depend on the
// seed and the name alone, not on the other parameters or on how the engine shards them.
func Uniform(name string, seed uint64, bound float32, shape ...int) zero.Spec {
	stream := random.New(seed, name)
	return zero.Spec{Name: name, Shape: shape, Init: func(dst []float32, offset int) error {
		stream.Uniform(dst, offset, -bound, bound)
		return nil
	}}
}

// Normal is [Uniform] for values that are normally distributed around zero.
func Normal(name string, seed uint64, deviation float32, shape ...int) zero.Spec {
	stream := random.New(seed, name)
	return zero.Spec{Name: name, Shape: shape, Init: func(dst []float32, offset int) error {
		stream.Normal(dst, offset, float64(deviation))
		return nil
	}}
}

// Constant describes a parameter whose values all start the same.
func Constant(name string, value float32, shape ...int) zero.Spec {
	return zero.Spec{Name: name, Shape: shape, Init: func(dst []float32, _ int) error {
		for i := range dst {
			dst[i] = value
		}
		return nil
	}}
}
