package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// With the channels last a group is not consecutive values. So each sample goes through the passes of a BatchNorm,
// with the statistics of a group repeated for each of its channels.

// A sampleCut divides the samples of a batch among threads or, if they are few, each one's tiles.
type sampleCut struct {
	cut
	tiling tiling
}

func (s GroupNormShape) samples() sampleCut {
	const leastToShare = 8
	c := sampleCut{uncut(s.Batch), ChannelShape{Rows: s.Spatial, Channels: s.Channels, Spatial: 1}.tiling()}
	if s.Batch >= leastToShare || c.tiling.pieces.count() == 1 {
		c.cut, c.tiling.serial = fewPieces(s.Batch, s.Channels*s.Spatial), true
	}
	return c
}

// sample returns one sample's part of a buffer, which may be absent.
func (s GroupNormShape) sample(b device.Buffer, i int) device.Buffer {
	size := b.Len() / s.Batch
	return section(b, i*size, (i+1)*size)
}

// channels returns the channels of one of a sample's groups.
func (s GroupNormShape) channels(group int) span {
	return cut{s.Channels, s.Channels / s.Groups}.piece(group)
}

func (k GroupNorm) runLast() {
	s, samples := k.Shape, k.Shape.samples()
	inParallel(samples.n, samples.size, func(w *workspace, lo, hi int) {
		weight, bias := w.parameter(k.Weight, s.Channels, 1), w.parameter(k.Bias, s.Channels, 0)
		mean, scale := w.floats.take(s.Channels), w.floats.take(s.Channels)
		for i := range w.indices(lo, hi) {
			x, stats := s.sample(k.X, i), floats(s.sample(k.Stats, i))
			k.sampleStatistics(w, samples.tiling, stats, mean, x)
			for g := range s.Groups {
				cpu.Scale(s.channels(g).of(scale), s.channels(g).of(weight), stats[2*g+1])
			}
			samples.tiling.normalize(s.sample(k.Y, i), x, mean, scale, bias)
		}
	})
}

// sampleStatistics sets one sample's stats, and the mean of each channel's group. It takes moments about each group's
// mean at the first pixel, and again if that is not near enough.
func (k GroupNorm) sampleStatistics(w *workspace, t tiling, stats, mean []float32, x device.Buffer) {
	s, perValue := k.Shape, 1/float64(k.Shape.groupSize())
	pixel := w.input(x.Slice(0, s.Channels))
	for g := range s.Groups {
		values := s.channels(g).of(pixel)
		shift, _ := cpu.Moments(values, values[0]) // which is exact for a constant group
		setAll(s.channels(g).of(mean), values[0]+float32(shift)/float32(len(values)))
	}
	refine := func() (near bool) {
		sum, squares := t.moments(w, x, mean)
		near = true
		for g := range s.Groups {
			channels := s.channels(g)
			shift := total(channels.of(sum)) * perValue
			variance := total(channels.of(squares))*perValue - shift*shift
			near = near && !tooFar(shift, variance)
			stats[2*g], stats[2*g+1] = mean[channels.lo]+float32(shift), invStdOf(float32(variance), k.Eps)
			setAll(channels.of(mean), stats[2*g])
		}
		return near
	}
	if !refine() {
		refine()
	}
}

// samples does for samples lo to hi what groups does for groups.
func (k GroupNormGrad) samples(w *workspace, lo, hi int, dweight, dbias []float32) {
	s, t := k.Shape, k.Shape.samples().tiling
	weight, size := w.parameter(k.Weight, s.Channels, 1), float32(s.groupSize())
	mean, scale := w.floats.take(s.Channels), w.floats.take(s.Channels)
	offset, slope := w.floats.take(s.Channels), w.floats.take(s.Channels)
	for i := range w.indices(lo, hi) {
		dy, x, stats := s.sample(k.DY, i), s.sample(k.X, i), floats(s.sample(k.Stats, i))
		for g := range s.Groups {
			setAll(s.channels(g).of(mean), stats[2*g])
			setAll(s.channels(g).of(scale), stats[2*g+1])
		}
		sum, dot := t.gradSums(w, dy, x, mean)
		cpu.Mul(dot, dot, scale)
		cpu.Add(dweight, dweight, dot[:len(dweight)])
		cpu.Add(dbias, dbias, sum[:len(dbias)])
		if k.DX.Size() == 0 {
			continue
		}
		cpu.Mul(scale, scale, weight)
		for g := range s.Groups {
			c := s.channels(g)
			setAll(c.of(offset), cpu.Dot(c.of(sum), c.of(scale))/size)
			setAll(c.of(slope), cpu.Dot(c.of(dot), c.of(scale))/size*stats[2*g+1])
		}
		t.inputGrad(s.sample(k.DX, i), dy, x, mean, scale, offset, slope)
	}
}

func total(values []float32) float64 {
	sum, _ := cpu.Moments(values, 0)
	return sum
}
