package compute

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

// A batchNormalization is the four launches of one layer in training, on shared operands.
type batchNormalization struct {
	stats   BatchStats
	forward BatchNorm
	sums    BatchNormSums
	input   BatchNormInputGrad
}

func (s source) batchNormalization(dtype func() device.DType, shape ChannelShape) batchNormalization {
	n, c := shape.size(), shape.Channels
	x, dy, weight := s.normal(dtype(), n), s.normal(dtype(), n), s.normal(dtype(), c)
	stats, sums := unwritten(device.Float32, 3*c), unwritten(device.Float32, 2*c)
	norm := ChannelNorm{Mean: stats.Slice(0, c), Variance: stats.Slice(2*c, 3*c), Shape: shape, Eps: 1e-5}
	return batchNormalization{
		BatchStats{Stats: stats, X: x, Shape: shape},
		BatchNorm{Y: unwritten(dtype(), n), X: x, Weight: weight, Bias: s.normal(dtype(), c), Norm: norm},
		BatchNormSums{Sums: sums, DWeight: unwritten(dtype(), c), DBias: unwritten(dtype(), c), DY: dy, X: x, Norm: norm},
		BatchNormInputGrad{DX: unwritten(dtype(), n), DY: dy, X: x, Weight: weight, Sums: sums, Norm: norm, Count: shape.PerChannel()},
	}
}

func (n batchNormalization) Run() {
	n.stats.Run()
	n.forward.Run()
	n.sums.Run()
	n.input.Run()
}

func TestBatchNormMatchesFloat64(t *testing.T) {
	s := newSource()
	// Tiles are of rows, of channels and of parts of a channel, in one piece and in several.
	shapes := []ChannelShape{{0, 4, 3}, {2, 1, 1}, {2100, 3, 1}, {2, 33000, 1}, {1100, 9, 1}, {1, 700, 49}, {2, 2, 4101}}
	for n := 1; n < 35; n++ {
		shapes = append(shapes, ChannelShape{2 + s.IntN(3), 1 + s.IntN(5), n}, ChannelShape{2 + s.IntN(9), n, 1})
	}
	for _, shape := range shapes {
		for _, dtype := range s.typeMixes() {
			n := s.batchNormalization(dtype, shape)
			n.forward.Weight, n.forward.Bias = s.perhaps(n.forward.Weight), s.perhaps(n.forward.Bias)
			n.input.Weight = n.forward.Weight
			n.Run()
			channel := func(i int) int { return i / shape.Spatial % shape.Channels }
			want := exactNorm(n.forward.X, n.input.DY, n.forward.Weight, n.forward.Bias, shape.Channels, channel, channel)
			want.require(t, n.forward.Y, n.input.DX, n.sums.DWeight, n.sums.DBias, shape)
		}
	}
}

func statsOfOneChannel(x ...float32) (mean, variance float64) {
	stats := make([]float32, 3)
	BatchStats{Stats: device.Floats(stats), X: device.Floats(x), Shape: ChannelShape{len(x), 1, 1}}.Run()
	return float64(stats[0]) + float64(stats[1]), float64(stats[2])
}

func TestBatchStatsSurviveALargeMean(t *testing.T) {
	mean, variance := statsOfOneChannel(1e7, 1e7+1, 1e7+2, 1e7+3)
	require.Equal(t, []float64{1e7 + 1.5, 1.25}, []float64{mean, variance})
	mean, variance = statsOfOneChannel(slices.Repeat([]float32{12345.678}, 49)...)
	require.Equal(t, []float64{float64(float32(12345.678)), 0}, []float64{mean, variance})
}

func TestBatchStatsSurviveAnOutlierAnywhere(t *testing.T) {
	const n = 1000
	for i := range n {
		x := make([]float32, n)
		x[i] = 1000.1
		mean, variance := statsOfOneChannel(x...)
		want := float64(x[i]) / n
		require.InDelta(t, want, mean, 1e-6*math.Sqrt(variance), i)
		require.InEpsilon(t, want*want*(n-1), variance, 1e-5, i)
	}
}

func TestBatchNormBitsDoNotDependOnThreads(t *testing.T) {
	for _, shape := range []ChannelShape{{3200, 64, 1}, {4, 64, 784}} {
		n := newSource().batchNormalization(single, shape)
		require.Greater(t, shape.tiling().pieces.count(), 2)
		requireSameOnAnyThreads(t, func() []byte {
			n.Run()
			return bitsOf(n.stats.Stats, n.forward.Y, n.sums.Sums, n.input.DX)
		})
	}
}
