package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
)

// GroupNormShape describes values laid out as [Batch, Channels, Spatial], normalised in Groups of channels.
type GroupNormShape struct{ Batch, Channels, Spatial, Groups int }

// GroupNorm normalises X into Y, with Weight and Bias if they are present.
// Stats, float32 [Batch,Groups,2], receives each group's mean and reciprocal standard deviation.
type GroupNorm struct {
	Y, Stats, X, Weight, Bias device.Buffer
	Shape                     GroupNormShape
	Eps                       float32
}

// Run implements driver.Kernel.
func (k GroupNorm) Run() {
	s := k.Shape
	x, weight, bias, stats := widened(k.X), widened(k.Weight), widened(k.Bias), elements[float32](k.Stats)
	size := s.Channels / s.Groups * s.Spatial
	for g := range s.Batch * s.Groups {
		group := x[g*size:][:size]
		var mean, variance float64
		for _, v := range group {
			mean += float64(v)
		}
		mean /= float64(size)
		for _, v := range group {
			variance += (float64(v) - mean) * (float64(v) - mean)
		}
		inv := 1 / math.Sqrt(variance/float64(size)+float64(k.Eps))
		stats[2*g], stats[2*g+1] = float32(mean), float32(inv)
		for i, v := range group {
			c := (g*size + i) / s.Spatial % s.Channels
			group[i] = float32((float64(v) - mean) * inv)
			if len(weight) > 0 {
				group[i] *= weight[c]
			}
			if len(bias) > 0 {
				group[i] += bias[c]
			}
		}
	}
	narrow(k.Y, x)
}

// GroupNormGrad sets DX, DWeight and DBias, whichever are present, to the gradients of a GroupNorm.
type GroupNormGrad struct {
	DX, DWeight, DBias, DY, X, Stats, Weight device.Buffer
	Shape                                    GroupNormShape
}

// Run implements driver.Kernel.
func (k GroupNormGrad) Run() {
	s := k.Shape
	x, dy, weight, stats := widened(k.X), widened(k.DY), widened(k.Weight), elements[float32](k.Stats)
	dweight, dbias := make([]float32, s.Channels), make([]float32, s.Channels)
	size := s.Channels / s.Groups * s.Spatial
	for g := range s.Batch * s.Groups {
		mean, inv := stats[2*g], stats[2*g+1]
		var sum, dot float64
		for i := g * size; i < (g+1)*size; i++ {
			c := i / s.Spatial % s.Channels
			x[i] = (x[i] - mean) * inv
			dweight[c] += dy[i] * x[i]
			dbias[c] += dy[i]
			if len(weight) > 0 {
				dy[i] *= weight[c]
			}
			sum += float64(dy[i])
			dot += float64(dy[i] * x[i])
		}
		for i := g * size; i < (g+1)*size; i++ {
			dy[i] = inv * (dy[i] - float32(sum/float64(size)) - x[i]*float32(dot/float64(size)))
		}
	}
	narrow(k.DX, dy)
	narrow(k.DWeight, dweight)
	narrow(k.DBias, dbias)
}
