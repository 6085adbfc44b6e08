package ops

import (
	"cmp"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// GroupNormOptions holds what is optional in [Tensor.GroupNorm].
type GroupNormOptions struct {
	// Eps is added to the variance. Zero means 1e-5.
	Eps float32
	// Layout is the input's, and the result's.
	Layout Layout
}

// GroupNorm cuts the channels of x, which has two or more dimensions, into groups, and brings each group of each sample
// to (x - mean) / sqrt(variance + eps). It then multiplies by weight and adds bias, both [channels], of which
// either may be nil. The statistics are float32, and the result has x's type.
func (x *Tensor) GroupNorm(groups int, weight, bias *Tensor, options GroupNormOptions) *Tensor {
	const name = "group norm"
	t := x.tape
	t.requireFloats(name, present(x, weight, bias)...)
	batch, channels, spatial := x.channels(name, options.Layout)
	s := compute.GroupNormShape{Batch: batch, Channels: channels, Spatial: spatial, Groups: groups}
	if groups <= 0 || s.Channels%groups != 0 {
		return t.failf(name, "the channels of input %v do not make %d equal groups", x.shape, groups)
	}
	last := options.Layout == ChannelsLast && spatial > 1 // with one pixel, the layouts are the same
	return x.normalize(name, weight, bias, compute.GroupNorm{Shape: s, Eps: cmp.Or(options.Eps, 1e-5), ChannelsLast: last})
}

// normalize applies k, which lacks only its buffers.
func (x *Tensor) normalize(name string, weight, bias *Tensor, k compute.GroupNorm) *Tensor {
	t, s := x.tape, k.Shape
	x.requireNorm(name, s.Channels, weight, bias, k.Eps)
	return t.Apply(Op{
		Name: name, Inputs: []*Tensor{x, weight, bias}, Shape: x.shape, DType: x.dtype, StateLen: 2 * s.Batch * s.Groups,
		Forward: launch(func(c Call) compute.GroupNorm {
			k.Y, k.Stats, k.X, k.Weight, k.Bias = c.Out, c.State, c.In[inX], c.In[inWeight], c.In[inBias]
			return k
		}),
		Rules: []Rule{{For: []int{inX, inBias, inWeight}, Reads: []int{inX, inWeight, State}, Run: launch(func(c Call) compute.GroupNormGrad {
			return compute.GroupNormGrad{
				DX: c.DIn[inX], DWeight: c.DIn[inWeight], DBias: c.DIn[inBias],
				DY: c.DOut, X: c.In[inX], Stats: c.State, Weight: c.In[inWeight],
				Shape: s, Uncentered: k.Uncentered, ChannelsLast: k.ChannelsLast,
			}
		})}},
	})
}

// LayerNorm brings each row of x [..., width] to (x - mean) / sqrt(variance + eps). It then multiplies by
// weight and adds bias, both [width], of which either may be nil. The statistics are float32, and the result
// has x's type.
func (x *Tensor) LayerNorm(weight, bias *Tensor, eps float32) *Tensor {
	return x.normalizeRows("layer norm", weight, bias, compute.GroupNorm{Eps: eps})
}

// RMSNorm brings each row of x [..., width] to x / sqrt(mean(x²) + eps), and multiplies by weight [width],
// which may be nil. The statistics are float32, and the result has x's type.
func (x *Tensor) RMSNorm(weight *Tensor, eps float32) *Tensor {
	return x.normalizeRows("rms norm", weight, nil, compute.GroupNorm{Eps: eps, Uncentered: true})
}

// normalizeRows takes each row for a sample with one group of channels.
func (x *Tensor) normalizeRows(name string, weight, bias *Tensor, k compute.GroupNorm) *Tensor {
	t := x.tape
	t.requireFloats(name, present(x, weight, bias)...)
	last := len(x.shape) - 1
	if last < 0 || x.shape[last] == 0 {
		return t.failf(name, "input %v is not [... width] with values in each row", x.shape)
	}
	k.Shape = compute.GroupNormShape{Batch: product(x.shape[:last]), Channels: x.shape[last], Spatial: 1, Groups: 1}
	return x.normalize(name, weight, bias, k)
}

// channels returns the numbers of samples, of channels and of values in each channel of one sample, or fails the tape.
func (x *Tensor) channels(name string, layout Layout) (batch, channels, spatial int) {
	if layout.known(x.tape, name) && len(x.shape) >= 2 && !slices.Contains(x.shape[1:], 0) {
		channels, rest := layout.split(x.shape)
		return x.shape[0], channels, product(rest)
	}
	want := map[Layout]string{ChannelsFirst: "[batch channels ...]", ChannelsLast: "[batch ... channels]"}[layout]
	x.tape.failf(name, "input %v is not %s with values in each sample", x.shape, want)
	return 0, 0, 0
}

// requireChannels fails the tape unless an optional operand has a value for each of x's channels.
func (x *Tensor) requireChannels(name string, channels int, what string, operand *Tensor) {
	if !operand.absentOrVector(channels) {
		x.tape.failf(name, "input %v and %s %v differ in channels", x.shape, what, operand.shape)
	}
}

// requireNorm fails the tape unless the operands that all norms have suit x's channels.
func (x *Tensor) requireNorm(name string, channels int, weight, bias *Tensor, eps float32) {
	x.requireChannels(name, channels, "weight", weight)
	x.requireChannels(name, channels, "bias", bias)
	if !(eps >= 0) {
		x.tape.failf(name, "eps is %v, and must be at least 0", eps)
	}
}
