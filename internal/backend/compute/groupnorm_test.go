package compute

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

// A normalization is the two launches of one layer, on shared operands.
type normalization struct {
	forward  GroupNorm
	backward GroupNormGrad
}

func (s source) normalization(dtype func() device.DType, shape GroupNormShape) normalization {
	n, c := shape.Batch*shape.Channels*shape.Spatial, shape.Channels
	x, weight, stats := s.normal(dtype(), n), s.normal(dtype(), c), unwritten(device.Float32, 2*shape.Batch*shape.Groups)
	return normalization{
		GroupNorm{Y: unwritten(dtype(), n), Stats: stats, X: x, Weight: weight, Bias: s.normal(dtype(), c), Shape: shape, Eps: 1e-5},
		GroupNormGrad{
			DX: unwritten(dtype(), n), DWeight: unwritten(dtype(), c), DBias: unwritten(dtype(), c),
			DY: s.normal(dtype(), n), X: x, Stats: stats, Weight: weight, Shape: shape,
		},
	}
}

func (n normalization) channelsLast(last bool) normalization {
	n.forward.ChannelsLast, n.backward.ChannelsLast = last, last
	return n
}

func (n normalization) Run() {
	n.forward.Run()
	n.backward.Run()
}

func TestGroupNormMatchesFloat64(t *testing.T) {
	s := newSource()
	shapes := []GroupNormShape{{0, 4, 3, 2}, {2, 4, 0, 2}, {3, 4, 1, 4}, {5, 16, 196, 4}, {70, 512, 1, 8}, {2, 10, 2101, 2}, {9, 12, 350, 3}}
	for spatial := 1; spatial < 35; spatial++ {
		groups := 1 + s.IntN(4)
		shapes = append(shapes,
			GroupNormShape{1 + s.IntN(3), groups * (1 + s.IntN(5)), spatial, groups},
			GroupNormShape{1 + s.IntN(3), groups * spatial, 1, groups})
	}
	for _, shape := range shapes {
		for i, dtype := range slices.Repeat(s.typeMixes(), max(min(shape.Spatial, 2), 1)) {
			n := s.normalization(dtype, shape).channelsLast(i >= len(s.typeMixes()))
			n.forward.Weight, n.forward.Bias = s.perhaps(n.forward.Weight), s.perhaps(n.forward.Bias)
			n.backward.Weight = n.forward.Weight
			n.backward.DX, n.backward.DWeight, n.backward.DBias = s.mostly(n.backward.DX), s.mostly(n.backward.DWeight), s.mostly(n.backward.DBias)
			n.Run()
			channel := func(i int) int { return i / shape.Spatial % shape.Channels }
			if n.forward.ChannelsLast {
				channel = func(i int) int { return i % shape.Channels }
			}
			group := func(i int) int {
				return (i/(shape.Channels*shape.Spatial)*shape.Channels + channel(i)) / (shape.Channels / shape.Groups)
			}
			want := exactNorm(n.forward.X, n.backward.DY, n.forward.Weight, n.forward.Bias, shape.Channels, channel, group)
			want.require(t, n.forward.Y, n.backward.DX, n.backward.DWeight, n.backward.DBias, shape)
		}
	}
}

// normalizeOneGroup takes x for two channels.
func normalizeOneGroup(last bool, bias float32, x ...float32) (y, stats []float32) {
	y, stats = make([]float32, len(x)), make([]float32, 2)
	GroupNorm{
		Y: device.Floats(y), Stats: device.Floats(stats), X: device.Floats(x), Bias: bufferOf(device.Float32, bias, bias),
		Shape: GroupNormShape{1, 2, len(x) / 2, 1}, Eps: 1e-5, ChannelsLast: last,
	}.Run()
	return y, stats
}

func TestGroupNormSurvivesALargeMean(t *testing.T) {
	for _, last := range []bool{false, true} {
		y, _ := normalizeOneGroup(last, 0, 10000, 10001, 10002, 10003)
		require.InDeltaSlice(t, []float32{-1.3416, -0.4472, 0.4472, 1.3416}, y, 5e-5)
	}
}

func TestGroupNormOfAConstantIsTheBias(t *testing.T) {
	for _, last := range []bool{false, true} {
		y, _ := normalizeOneGroup(last, 0.3, slices.Repeat([]float32{12345.678}, 98)...)
		require.Equal(t, slices.Repeat([]float32{0.3}, 98), y)
	}
}

func TestGroupNormSurvivesAnOutlyingFirstValue(t *testing.T) {
	const n = 100_000
	x := make([]float32, n)
	x[0] = 1000.1
	for _, last := range []bool{false, true} {
		_, stats := normalizeOneGroup(last, 0, x...)
		mean := float64(x[0]) / n
		require.InEpsilon(t, mean, stats[0], 1e-5)
		require.InEpsilon(t, 1/math.Sqrt(mean*mean*(n-1)+1e-5), stats[1], 1e-5)
	}
}

func TestGroupNormBitsDependOnNeitherThreadsNorOtherSamplesNorOutputs(t *testing.T) {
	s := newSource()
	requireIndependentBits(t, s.normalization(single, GroupNormShape{90, 32, 49, 8}))
	requireIndependentBits(t, s.normalization(single, GroupNormShape{90, 32, 49, 8}).channelsLast(true))
	requireIndependentBits(t, s.normalization(single, GroupNormShape{2, 32, 2100, 8}).channelsLast(true)) // threads share a sample
}

func requireIndependentBits(t *testing.T, n normalization) {
	t.Helper()
	requireSameOnAnyThreads(t, func() []byte {
		n.Run()
		return bitsOf(n.forward.Y, n.backward.DX, n.backward.DWeight, n.backward.DBias)
	})

	shape := n.forward.Shape
	sample := func(b device.Buffer) device.Buffer { return shape.sample(b, shape.Batch*2/3) }
	forward := n.forward
	forward.Shape.Batch, forward.X = 1, sample(forward.X)
	forward.Y, forward.Stats = unwritten(device.Float32, forward.X.Len()), unwritten(device.Float32, 2*shape.Groups)
	forward.Run()
	input := GroupNormGrad{
		DX: unwritten(device.Float32, forward.X.Len()), DY: sample(n.backward.DY),
		X: forward.X, Stats: forward.Stats, Weight: forward.Weight, Shape: forward.Shape, ChannelsLast: forward.ChannelsLast,
	}
	input.Run()
	require.Equal(t, bitsOf(sample(n.forward.Y), sample(n.backward.DX)), bitsOf(forward.Y, input.DX))

	weight := n.backward
	weight.DX, weight.DBias, weight.DWeight = device.Buffer{}, device.Buffer{}, unwritten(device.Float32, shape.Channels)
	weight.Run()
	require.Equal(t, bitsOf(n.backward.DWeight), bitsOf(weight.DWeight))
}
