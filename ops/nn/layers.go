package nn

import (
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

// LinearOptions holds what is optional in a [Linear] layer.
type LinearOptions struct {
	// NoBias leaves out the bias.
	NoBias bool
}

// Linear returns a layer with parameters name.weight [out, in] and name.bias [out]. See [ops.Tensor.Linear].
func Linear(name string, in, out int, options LinearOptions) Layer {
	return weighted(name, []int{out, in}, in, options.NoBias, (*ops.Tensor).Linear)
}

// ConvOptions holds what is optional in a [Conv2d] layer.
type ConvOptions struct {
	// Stride and Padding are as in [ops.ConvOptions].
	Stride, Padding int
	// NoBias leaves out the bias.
	NoBias bool
	// Layout is that of the input and the result. The weight's is always the same.
	Layout ops.Layout
}

// Conv2d returns a layer with parameters name.weight [out, in, kernel, kernel] and name.bias [out].
// See [ops.Tensor.Conv2d].
func Conv2d(name string, in, out, kernel int, options ConvOptions) Layer {
	return weighted(name, []int{out, in, kernel, kernel}, in*kernel*kernel, options.NoBias, func(x, weight, bias *ops.Tensor) *ops.Tensor {
		return x.Conv2d(weight, bias, ops.ConvOptions{Stride: options.Stride, Padding: options.Padding, Layout: options.Layout})
	})
}

// weighted returns a layer whose outputs are each a weighted sum of fanIn inputs. PyTorch starts both the weight
// and the bias of such a layer within 1/sqrt(fanIn) of zero, or at zero if there are no inputs.
func weighted(name string, shape []int, fanIn int, noBias bool, op func(x, weight, bias *ops.Tensor) *ops.Tensor) Layer {
	weight, bias, bound := name+".weight", name+".bias", float32(0)
	if fanIn > 0 {
		bound = float32(1 / math.Sqrt(float64(fanIn)))
	}
	return Layer{
		Specs: func(seed uint64) []zero.Spec {
			specs := []zero.Spec{Uniform(weight, seed, bound, slices.Clone(shape)...), Uniform(bias, seed, bound, shape[0])}
			if noBias {
				return specs[:1]
			}
			return specs
		},
		Forward: func(m *Model, x *ops.Tensor) *ops.Tensor {
			if noBias {
				return op(x, m.Weight(x.Tape(), weight), nil)
			}
			return op(x, m.Weight(x.Tape(), weight), m.Weight(x.Tape(), bias))
		},
	}
}

// ReLU returns the layer that applies [ops.Tensor.ReLU].
func ReLU() Layer { return Func((*ops.Tensor).ReLU) }

// Flatten returns the layer that applies [ops.Tensor.Flatten].
func Flatten() Layer { return Func((*ops.Tensor).Flatten) }

// MaxPool2d returns the layer that applies [ops.Tensor.MaxPool2d].
func MaxPool2d(window ops.Window) Layer {
	return Func(func(x *ops.Tensor) *ops.Tensor { return x.MaxPool2d(window) })
}

// AvgPool2d returns the layer that applies [ops.Tensor.AvgPool2d].
func AvgPool2d(window ops.Window) Layer {
	return Func(func(x *ops.Tensor) *ops.Tensor { return x.AvgPool2d(window) })
}

// GlobalAvgPool2d returns the layer that applies [ops.Tensor.GlobalAvgPool2d].
func GlobalAvgPool2d(layout ops.Layout) Layer {
	return Func(func(x *ops.Tensor) *ops.Tensor { return x.GlobalAvgPool2d(layout) })
}
