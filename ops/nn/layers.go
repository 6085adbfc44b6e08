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
	// Transposed keeps the weight as [in, out], as GPT-2 does.
	Transposed bool
}

// Linear returns a layer with parameters name.weight [out, in] and name.bias [out]. See [ops.Tensor.Linear].
func Linear(name string, in, out int, options LinearOptions) Layer {
	if options.Transposed {
		return weighted(name+".", []int{in, out}, in, out, options.NoBias, (*ops.Tensor).LinearT)
	}
	return weighted(name+".", []int{out, in}, in, out, options.NoBias, (*ops.Tensor).Linear)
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
	return weighted(name+".", []int{out, in, kernel, kernel}, in*kernel*kernel, out, options.NoBias, func(x, weight, bias *ops.Tensor) *ops.Tensor {
		return x.Conv2d(weight, bias, ops.ConvOptions{Stride: options.Stride, Padding: options.Padding, Layout: options.Layout})
	})
}

// weighted returns a layer whose outputs are each a weighted sum of fanIn inputs. PyTorch starts both the weight
// and the bias of such a layer within 1/sqrt(fanIn) of zero, or at zero if there are no inputs.
func weighted(prefix string, shape []int, fanIn, out int, noBias bool, op func(x, weight, bias *ops.Tensor) *ops.Tensor) Layer {
	weight, bias, bound := prefix+"weight", prefix+"bias", float32(0)
	if fanIn > 0 {
		bound = float32(1 / math.Sqrt(float64(fanIn)))
	}
	return Layer{
		Specs: func(seed uint64) []zero.Spec {
			specs := []zero.Spec{Uniform(weight, seed, bound, slices.Clone(shape)...), Uniform(bias, seed, bound, out)}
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

// GELU returns the layer that applies [ops.Tensor.GELU].
func GELU() Layer { return Func((*ops.Tensor).GELU) }

// SiLU returns the layer that applies [ops.Tensor.SiLU].
func SiLU() Layer { return Func((*ops.Tensor).SiLU) }

// Dropout returns a layer that zeroes each value with probability p, except in [Evaluation]. See [Model.Seeded].
func Dropout(name string, p float32) Layer {
	return Layer{Specs: specsOf(nil), Forward: func(m *Model, x *ops.Tensor) *ops.Tensor { return x.Dropout(m.Dropout(name, p)) }}
}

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

// GroupNormOptions holds what is optional in a [GroupNorm] layer.
type GroupNormOptions struct {
	// Eps is added to the variance. Zero means 1e-5.
	Eps float32
	// NoAffine leaves out the weight and the bias.
	NoAffine bool
	// Layout is the input's, and the output's.
	Layout ops.Layout
}

// GroupNorm returns a layer with parameters name.weight and name.bias, both [channels], which start at 1 and 0.
// See [ops.Tensor.GroupNorm].
func GroupNorm(name string, groups, channels int, options GroupNormOptions) Layer {
	weight, bias, norm := name+".weight", name+".bias", ops.GroupNormOptions{Eps: options.Eps, Layout: options.Layout}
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

// BatchNormOptions holds what is optional in a [BatchNorm] layer.
type BatchNormOptions struct {
	// Eps is added to the variance. Zero means 1e-5.
	Eps float32
	// Momentum is the share that each batch gets in the running statistics. Zero means 0.1.
	Momentum float32
	// NoAffine leaves out the weight and the bias.
	NoAffine bool
	// NoRunningStats leaves out the buffers, so that evaluation uses the statistics of its own batch.
	NoRunningStats bool
	// Sync trains on the statistics of all ranks' batches together. Every rank must then run the same forward and
	// backward passes, with a batch of 0 if it has no samples. Evaluation never communicates.
	Sync bool
	// Layout is the input's, and the output's.
	Layout ops.Layout
}

// BatchNorm returns a layer with parameters name.weight and name.bias, which start at 1 and 0, and buffers
// name.running_mean and name.running_var, which start at 0 and 1, all [channels]. The buffer name.num_batches_tracked
// is a float32 scalar, so it counts up to 2^24. See [ops.Tensor.BatchNorm].
//
// In [Training] it normalises by the batch's statistics, and moves the buffers even if the layer is [Frozen]. In [Probing]
// it leaves them alone, and in [Evaluation] it normalises by them.
func BatchNorm(name string, channels int, options BatchNormOptions) Layer {
	weight, bias := name+".weight", name+".bias"
	mean, variance, batches := name+".running_mean", name+".running_var", name+".num_batches_tracked"
	return Layer{
		Specs: func(uint64) (specs []zero.Spec) {
			if !options.NoAffine {
				specs = append(specs, Constant(weight, 1, channels), Constant(bias, 0, channels))
			}
			if !options.NoRunningStats {
				specs = append(specs, asBuffer(Constant(mean, 0, channels)), asBuffer(Constant(variance, 1, channels)), asBuffer(Constant(batches, 0)))
			}
			return specs
		},
		Forward: func(m *Model, x *ops.Tensor) *ops.Tensor {
			tape := x.Tape()
			norm := ops.BatchNormOptions{Eps: options.Eps, Momentum: options.Momentum, Layout: options.Layout, Evaluate: m.Mode() == Evaluation}
			if options.Sync {
				norm.Group = m.Engine().Group()
			}
			if !options.NoRunningStats && m.Mode() != Probing {
				norm.Running = ops.RunningStats{Mean: m.Buffer(tape, mean), Variance: m.Buffer(tape, variance), Batches: m.Buffer(tape, batches)}
				defer norm.Running.Free()
			}
			var w, b *ops.Tensor
			if !options.NoAffine {
				w, b = m.Weight(tape, weight), m.Weight(tape, bias)
			}
			y, moved := x.BatchNorm(w, b, norm)
			defer moved.Free()
			if moved.Mean != nil {
				m.SetBuffer(mean, moved.Mean)
				m.SetBuffer(variance, moved.Variance)
				m.SetBuffer(batches, moved.Batches)
			}
			return y
		},
	}
}

func asBuffer(spec zero.Spec) zero.Spec {
	spec.Kind = zero.Buffer
	return spec
}
