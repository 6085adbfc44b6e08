package ops

import (
	"cmp"
	"fmt"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// BatchNormOptions holds what is optional in [Tensor.BatchNorm].
type BatchNormOptions struct {
	// Eps is added to the variance. Zero means 1e-5.
	Eps float32
	// Layout is the input's, and the result's.
	Layout Layout
	// Running holds the statistics of earlier batches. Zero means that none are tracked.
	Running RunningStats
	// Momentum is the share that this batch gets in the running statistics, up to 1. Zero means 0.1.
	Momentum float32
	// Evaluate normalises by the running statistics, and leaves them alone. If there are none it uses those of
	// this rank's batch, as PyTorch does. It never communicates.
	Evaluate bool
	// Group makes the batch that of all its ranks together, as PyTorch's SyncBatchNorm does. The call is then
	// collective, and so is a backward that needs the input's gradient: all ranks must need it, or none. An error on any
	// rank's tape is an error on all. A rank's own batch may be of any size, even 0.
	// The gradients of the weight and the bias are from this rank's samples alone. Zero means no other ranks.
	Group comm.Group
}

// BatchNorm brings each channel of x, which has two or more dimensions, to (x - mean) / sqrt(variance + eps), with the
// mean and the biased variance taken over the whole batch. It then multiplies by weight and adds bias, both [channels],
// of which either may be nil. The statistics are float32, and y has x's type. A batch with one value in each channel has
// no variance, and is an error.
//
// If there are running statistics, and Evaluate is not set, moved holds new tensors to take their place. A batch that is
// empty, or whose statistics are not finite, gives them the old values.
func (x *Tensor) BatchNorm(weight, bias *Tensor, options BatchNormOptions) (y *Tensor, moved RunningStats) {
	const name = "batch norm"
	t, running := x.tape, options.Running
	options.Eps, options.Momentum = cmp.Or(options.Eps, 1e-5), cmp.Or(options.Momentum, 0.1)
	if group := options.Group; options.Evaluate || group != (comm.Group{}) && group.Size() == 1 {
		options.Group = comm.Group{}
	}
	shape := x.checkBatchNorm(name, weight, bias, options)
	b := batchNorm{tape: t, shape: shape, eps: options.Eps, ranks: t.party(name, options.Group)}
	if t.err != nil {
		_, _ = b.ranks.meet(statsStep, nil, nil) // to tell the others why
		return t.failed(), running.each(func(compute.Statistic, *Tensor) *Tensor { return t.failed() })
	}
	op := Op{Name: name, Shape: x.shape, DType: x.dtype, Forward: launch(b.forward)}
	if options.Evaluate && running.Mean != nil {
		op.Inputs = []*Tensor{x, weight, bias, running.Mean, running.Variance}
		op.Rules = []Rule{
			{For: []int{inBias, inWeight}, Reads: []int{inX, inMean, inVariance}, Run: launch(b.sums)},
			{For: []int{inX}, Reads: []int{inWeight, inVariance}, Run: launch(b.constantStatsGrad)},
		}
		return t.Apply(op), RunningStats{}
	}
	stats, count := b.batchStats(x)
	defer stats.Free()
	b.count = count
	op.Inputs = []*Tensor{x, weight, bias, stats, stats}
	op.Rules = []Rule{{For: []int{inX, inBias, inWeight}, Reads: []int{inX, inWeight, inMean, inVariance}, Run: b.grads}}
	return t.Apply(op), running.after(stats, count, options.Momentum)
}

// checkBatchNorm returns x's shape as the kernels take it, or fails the tape.
func (x *Tensor) checkBatchNorm(name string, weight, bias *Tensor, o BatchNormOptions) compute.ChannelShape {
	t, running := x.tape, o.Running
	t.requireFloats(name, present(x, weight, bias, running.Mean, running.Variance, running.Batches)...)
	batch, channels, spatial := x.channels(name, o.Layout)
	x.requireNorm(name, channels, weight, bias, o.Eps)
	x.requireChannels(name, channels, "running mean", running.Mean)
	x.requireChannels(name, channels, "running variance", running.Variance)
	switch {
	case (running.Mean == nil) != (running.Variance == nil) || running.Mean == nil && running.Batches != nil:
		t.failf(name, "running statistics need both a Mean and a Variance")
	case running.Batches != nil && running.Batches.Len() != 1:
		t.failf(name, "the count of batches, %v, is not one value", running.Batches)
	case !(o.Momentum >= 0 && o.Momentum <= 1):
		t.failf(name, "momentum is %v, and must be from 0 to 1", o.Momentum)
	case o.Layout == ChannelsLast:
		batch, spatial = batch*spatial, 1
	}
	return compute.ChannelShape{Rows: batch, Channels: channels, Spatial: spatial}
}

// RunningStats is what [Tensor.BatchNorm] has learnt from earlier batches. No gradient flows to or from it.
type RunningStats struct {
	// Mean and Variance, both [channels], are moving averages of the batches' means and unbiased variances.
	Mean, Variance *Tensor
	// Batches is one value, which counts the batches that have moved them. It may be nil.
	Batches *Tensor
}

// Free frees each of the tensors.
func (r RunningStats) Free() {
	r.Mean.Free()
	r.Variance.Free()
	r.Batches.Free()
}

// each returns what f makes of each tensor that is present.
func (r RunningStats) each(f func(compute.Statistic, *Tensor) *Tensor) RunningStats {
	for statistic, x := range []**Tensor{compute.RunningMean: &r.Mean, compute.RunningVariance: &r.Variance, compute.BatchCount: &r.Batches} {
		if *x != nil {
			*x = f(compute.Statistic(statistic), *x)
		}
	}
	return r
}

// after returns the statistics once a batch with count values in each channel has moved them.
func (r RunningStats) after(stats *Tensor, count int, momentum float32) RunningStats {
	return r.each(func(statistic compute.Statistic, old *Tensor) *Tensor {
		return old.tape.Apply(Op{
			Name: "running statistics", Inputs: []*Tensor{old, stats}, Shape: old.shape, DType: old.dtype,
			Forward: launch(func(c Call) compute.Track {
				return compute.Track{Statistic: statistic, Dst: c.Out, Src: c.In[0], Stats: c.In[1], Count: count, Momentum: momentum}
			}),
		})
	})
}

// batchStats returns the statistics of all ranks' batches together, laid out as in [compute.BatchStats], and the
// number of values in each channel. They are saved under recomputation, which therefore never communicates.
func (b batchNorm) batchStats(x *Tensor) (stats *Tensor, count int) {
	stats = b.ranks.apply(statsStep, Op{
		Inputs: []*Tensor{x}, Shape: []int{3, b.shape.Channels}, DType: device.Float32,
		Forward: func(c Call) (err error) {
			compute.Launch(c.Device, compute.BatchStats{Stats: c.Out, X: c.In[inX], Shape: b.shape})
			if count, err = b.joinStats(c.Out); err == nil && count == 1 {
				return fmt.Errorf("input %v is of a batch with one value in each channel, which has no variance: use a larger batch", x.shape)
			}
			return err
		},
	})
	return stats, count
}

// The inputs of a BatchNorm that follow inX, inWeight and inBias.
const inMean, inVariance = 3, 4

// A batchNorm makes the launches of one use of BatchNorm.
type batchNorm struct {
	tape  *Tape
	shape compute.ChannelShape
	eps   float32
	ranks *party // with no Member if this rank is alone
	count int    // the values in each channel, on all ranks
}

// norm finds the mean at the start of its input and the variance at the end of its own, so that a batch's
// statistics can be both inputs.
func (b batchNorm) norm(c Call) compute.ChannelNorm {
	mean, variance, n := c.In[inMean], c.In[inVariance], b.shape.Channels
	return compute.ChannelNorm{
		Mean: mean.Slice(0, min(n, mean.Len())), Variance: variance.Slice(variance.Len()-n, variance.Len()), Shape: b.shape, Eps: b.eps,
	}
}

func (b batchNorm) forward(c Call) compute.BatchNorm {
	return compute.BatchNorm{Y: c.Out, X: c.In[inX], Weight: c.In[inWeight], Bias: c.In[inBias], Norm: b.norm(c)}
}

// constantStatsGrad scales the gradient as forward scaled the input. Its rule reads no mean, so none is subtracted.
func (b batchNorm) constantStatsGrad(c Call) compute.BatchNorm {
	return compute.BatchNorm{Y: c.DIn[inX], X: c.DOut, Weight: c.In[inWeight], Norm: b.norm(c)}
}

func (b batchNorm) sums(c Call) compute.BatchNormSums {
	return compute.BatchNormSums{DWeight: c.DIn[inWeight], DBias: c.DIn[inBias], DY: c.DOut, X: c.In[inX], Norm: b.norm(c)}
}

// grads gives all gradients, with what flows to the input through the batch's statistics.
func (b batchNorm) grads(c Call) error {
	k := b.sums(c)
	// The gradient of an empty input is empty too, and its rank must still join the others. Only a needed one has a type.
	if !c.DIn[inX].DType().IsFloat() {
		compute.Launch(c.Device, k)
		return nil
	}
	sums, err := b.tape.newStorage(device.Float32, 2*b.shape.Channels)
	if err != nil {
		return err
	}
	defer sums.drop()
	k.Sums = sums.buffer
	compute.Launch(c.Device, k)
	if err := b.joinSums(k.Sums); err != nil {
		return err
	}
	compute.Launch(c.Device, compute.BatchNormInputGrad{
		DX: c.DIn[inX], DY: k.DY, X: k.X, Weight: c.In[inWeight], Sums: k.Sums, Norm: k.Norm, Count: b.count,
	})
	return nil
}
