package nn

import (
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

// GroupNormOptions holds what is optional in a [GroupNorm] layer.
type GroupNormOptions struct {
	// Eps is added to the variance. Zero means 1e-5.
	Eps float32
	// NoAffine leaves out the weight and the bias.
	NoAffine bool
}

// GroupNorm returns a layer with parameters name.weight and name.bias, both [channels], which start at 1 and 0.
// See [ops.Tensor.GroupNorm].
func GroupNorm(name string, groups, channels int, options GroupNormOptions) Layer {
	weight, bias, norm := name+".weight", name+".bias", ops.GroupNormOptions{Eps: options.Eps}
	if options.NoAffine {
		return Func(func(x *ops.Tensor) *ops.Tensor { return x.GroupNorm(groups, nil, nil, norm) })
	}
	return Layer{
		Specs: func(uint64) []zero.Spec {
			return []zero.Spec{Constant(weight, 1, channels), Constant(bias, 0, channels)}
		},
		Forward: func(m *Model, x *ops.Tensor) *ops.Tensor {
			return x.GroupNorm(groups, m.Weight(x.Tape(), weight), m.Weight(x.Tape(), bias), norm)
		},
	}
}
