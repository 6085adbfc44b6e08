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

func (n normalization) Run() {
	n.forward.Run()
	n.backward.Run()
}

func TestGroupNormMatchesFloat64(t *testing.T) {
	s := newSource()
	shapes := []GroupNormShape{{0, 4, 3, 2}, {2, 4, 0, 2}, {3, 4, 1, 4}, {5, 16, 196, 4}, {150, 512, 1, 8}, {2, 6, 7001, 2}}
	for spatial := 1; spatial < 35; spatial++ {
		groups := 1 + s.IntN(4)
		shapes = append(shapes,
			GroupNormShape{1 + s.IntN(3), groups * (1 + s.IntN(5)), spatial, groups},
			GroupNormShape{1 + s.IntN(3), groups * spatial, 1, groups})
	}
	for _, shape := range shapes {
		for _, dtype := range []func() device.DType{single, s.dtype} {
			n := s.normalization(dtype, shape)
			n.forward.Weight, n.forward.Bias = s.perhaps(n.forward.Weight), s.perhaps(n.forward.Bias)
			n.backward.Weight = n.forward.Weight
			n.Run()
			channel := func(i int) int { return i / shape.Spatial % shape.Channels }
			group := func(i int) int { return i / shape.groupSize() }
			want := exactNorm(n.forward.X, n.backward.DY, n.forward.Weight, n.forward.Bias, shape.Channels, channel, group)
			want.require(t, n.forward.Y, n.backward.DX, n.backward.DWeight, n.backward.DBias, shape)
		}
	}
}

func normalizeOneGroup(bias float32, x ...float32) (y, stats []float32) {
	y, stats = make([]float32, len(x)), make([]float32, 2)
	GroupNorm{
		Y: device.Floats(y), Stats: device.Floats(stats), X: device.Floats(x), Bias: bufferOf(device.Float32, bias),
		Shape: GroupNormShape{1, 1, len(x), 1}, Eps: 1e-5,
	}.Run()
	return y, stats
}

func TestGroupNormSurvivesALargeMean(t *testing.T) {
	y, _ := normalizeOneGroup(0, 10000, 10001, 10002, 10003)
	require.InDeltaSlice(t, []float32{-1.3416, -0.4472, 0.4472, 1.3416}, y, 5e-5)
}

func TestGroupNormOfAConstantIsTheBias(t *testing.T) {
	y, _ := normalizeOneGroup(0.3, slices.Repeat([]float32{12345.678}, 49)...)
	require.Equal(t, slices.Repeat([]float32{0.3}, 49), y)
}

func TestGroupNormSurvivesAnOutlyingFirstValue(t *testing.T) {
	const n = 100_000
	x := make([]float32, n)
	x[0] = 1000.1
	_, stats := normalizeOneGroup(0, x...)
	mean := float64(x[0]) / n
	require.InEpsilon(t, mean, stats[0], 1e-5)
	require.InEpsilon(t, 1/math.Sqrt(mean*mean*(n-1)+1e-5), stats[1], 1e-5)
}

func TestGroupNormBitsDependOnNeitherThreadsNorOtherSamplesNorOutputs(t *testing.T) {
	const batch = 90
	n := newSource().normalization(single, GroupNormShape{batch, 32, 49, 8})
	requireSameOnAnyThreads(t, func() []byte {
		n.Run()
		return bitsOf(n.forward.Y, n.backward.DX, n.backward.DWeight, n.backward.DBias)
	})

	sample := func(b device.Buffer) device.Buffer { return b.Slice(b.Len()/batch*61, b.Len()/batch*62) }
	forward := n.forward
	forward.Shape.Batch, forward.X = 1, sample(forward.X)
	forward.Y, forward.Stats = unwritten(device.Float32, forward.X.Len()), unwritten(device.Float32, 16)
	forward.Run()
	input := GroupNormGrad{
		DX: unwritten(device.Float32, forward.X.Len()), DY: sample(n.backward.DY),
		X: forward.X, Stats: forward.Stats, Weight: forward.Weight, Shape: forward.Shape,
	}
	input.Run()
	require.Equal(t, bitsOf(sample(n.forward.Y), sample(n.backward.DX)), bitsOf(forward.Y, input.DX))

	weight := n.backward
	weight.DX, weight.DBias, weight.DWeight = device.Buffer{}, device.Buffer{}, unwritten(device.Float32, 32)
	weight.Run()
	require.Equal(t, bitsOf(n.backward.DWeight), bitsOf(weight.DWeight))
}
