package ops

import (
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/compute"
)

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
func (x *Tensor) batchStats(name string, s compute.ChannelShape, group comm.Group) (stats *Tensor, count int) {
	stats = x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{x}, Shape: []int{3, s.Channels}, DType: device.Float32, Once: true,
		Forward: func(c Call) (err error) {
			compute.Launch(c.Device, compute.BatchStats{Stats: c.Out, X: c.In[inX], Shape: s})
			if count, err = joinStats(c.Context, group, c.Out, s.PerChannel()); err == nil && count == 1 {
				return fmt.Errorf("input %v is of a batch with one value in each channel, which has no variance: use a larger batch", x.shape)
			}
			return err
		},
	})
	return stats, count
}

func alone(group comm.Group) bool { return group == comm.Group{} || group.Size() == 1 }

// joinStats replaces the statistics of this rank's values, of which each channel has own, with those of all ranks',
// and returns their number. The ranks agree on the mean first, since squares about zero would lose the variance to a large one.
func joinStats(ctx context.Context, group comm.Group, buffer device.Buffer, own int) (count int, err error) {
	if alone(group) {
		return own, nil
	}
	stats, channels, weight := make([]float32, buffer.Len()), buffer.Len()/3, float64(own)
	if err := buffer.ReadFloats(stats); err != nil {
		return 0, err
	}
	mean, residue, variance := stats[:channels], stats[channels:2*channels], stats[2*channels:]
	ownMean := func(c int) float64 { return float64(mean[c]) + float64(residue[c]) }

	sums := make([]float64, channels+1)
	for c := range channels {
		sums[c] = weight * ownMean(c)
	}
	sums[channels] = weight
	if err := group.Sum(ctx, sums); err != nil {
		return 0, err
	}
	total, squares := max(sums[channels], 1), make([]float64, channels)
	for c := range channels {
		joint := sums[c] / total
		squares[c] = weight * (float64(variance[c]) + (ownMean(c)-joint)*(ownMean(c)-joint))
		mean[c], residue[c] = float32(joint), float32(joint-float64(float32(joint)))
	}
	if err := group.Sum(ctx, squares); err != nil {
		return 0, err
	}
	for c := range channels {
		variance[c] = float32(squares[c] / total)
	}
	return int(sums[channels]), buffer.WriteFloats(stats)
}

// sumOverRanks replaces each of a buffer's values with its sum over the ranks.
func sumOverRanks(ctx context.Context, group comm.Group, buffer device.Buffer) error {
	if alone(group) {
		return nil
	}
	values, sums := make([]float32, buffer.Len()), make([]float64, buffer.Len())
	if err := buffer.ReadFloats(values); err != nil {
		return err
	}
	for i, v := range values {
		sums[i] = float64(v)
	}
	if err := group.Sum(ctx, sums); err != nil {
		return err
	}
	for i, sum := range sums {
		values[i] = float32(sum)
	}
	return buffer.WriteFloats(values)
}
