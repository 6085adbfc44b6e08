package ops

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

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
