package ops

import (
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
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
