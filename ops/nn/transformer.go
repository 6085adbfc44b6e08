package nn

import (
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

// Embedding returns a layer that takes int32 ids [...] to their rows [..., width] of the parameter name.weight [rows, width],
// in float32. It leases that a tile at a time: see [Model.Tiles].
func Embedding(name string, rows, width int) Layer {
	weight := name + ".weight"
	return Layer{
		Specs: func(seed uint64) []zero.Spec { return []zero.Spec{Normal(weight, seed, 1, rows, width)} },
		Forward: func(m *Model, x *ops.Tensor) *ops.Tensor {
			ids, _ := x.Ints() // An error stays on the tape.
			y := x.Tape().Embedding(m.Tiles(x.Tape(), weight), ids)
			defer y.Free()
			return y.Reshape(append(x.Shape(), width)...)
		},
	}
}

// LayerNorm returns a layer with parameters name.weight and name.bias, both [width], which start at 1 and 0.
// PyTorch's usual eps is 1e-5. See [ops.Tensor.LayerNorm].
func LayerNorm(name string, width int, eps float32) Layer {
	weight, bias := name+".weight", name+".bias"
	return Layer{
		Specs: func(uint64) []zero.Spec { return []zero.Spec{Constant(weight, 1, width), Constant(bias, 0, width)} },
		Forward: func(m *Model, x *ops.Tensor) *ops.Tensor {
			return x.LayerNorm(m.Weight(x.Tape(), weight), m.Weight(x.Tape(), bias), eps)
		},
	}
}

// RMSNorm returns a layer with the parameter name.weight [width], which starts at 1. See [ops.Tensor.RMSNorm].
func RMSNorm(name string, width int, eps float32) Layer {
	weight := name + ".weight"
	return Layer{
		Specs:   func(uint64) []zero.Spec { return []zero.Spec{Constant(weight, 1, width)} },
		Forward: func(m *Model, x *ops.Tensor) *ops.Tensor { return x.RMSNorm(m.Weight(x.Tape(), weight), eps) },
	}
}

// AttentionOptions holds what is optional in an [Attention] layer.
type AttentionOptions struct {
	// Causal hides from each position the positions after it.
	Causal bool
	// Dropout is the chance that one of attention's weights is dropped, except in [Evaluation].
	Dropout float32
}

// Attention returns self-attention over x [batch, seq, width], which leaves out the model's padding: see [Model.Padded]. It has
// the parameters of PyTorch's MultiheadAttention: name.in_proj_weight, name.in_proj_bias, name.out_proj.weight and name.out_proj.bias.
func Attention(name string, width, heads int, options AttentionOptions) Layer {
	attend := Layer{Forward: func(m *Model, x *ops.Tensor) *ops.Tensor {
		shape := x.Shape()
		if len(shape) != 3 || heads < 1 || width%heads != 0 {
			return x.Tape().Fail(fmt.Errorf("attention %q: its input is not [batch seq width], or a width of %d does not make %d heads", name, width, heads))
		}
		how := ops.AttentionOptions{Causal: options.Causal, Padding: m.padding}
		how.Dropout, how.Seed = m.Dropout(name, options.Dropout)
		qkv := x.Reshape(shape[0], shape[1], 3, heads, width/heads)
		defer qkv.Free()
		y := qkv.PackedAttention(how)
		defer y.Free()
		return y.Reshape(shape[0], shape[1], width)
	}}
	layer := Sequential(
		weighted(name+".in_proj_", []int{3 * width, width}, width, 3*width, false, (*ops.Tensor).Linear), attend,
		Linear(name+".out_proj", width, width, LinearOptions{}),
	)
	return Layer{Forward: layer.Forward, Specs: func(seed uint64) []zero.Spec {
		specs, xavier := layer.Specs(seed), float32(math.Sqrt(6/float64(4*width)))
		specs[0].Init, specs[1].Init, specs[3].Init = Uniform(specs[0].Name, seed, xavier).Init, nil, nil
		return specs
	}}
}
