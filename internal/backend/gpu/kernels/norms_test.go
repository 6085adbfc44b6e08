package kernels_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
)

const normTolerance = 5e-5

func groupsOf(batch, channels, spatial, groups int) compute.GroupNormShape {
	return compute.GroupNormShape{Batch: batch, Channels: channels, Spatial: spatial, Groups: groups}
}

// These have teams of every kind: a thread, part of a warp, a warp, a block, and a block that shares each channel.
var groupShapes = []compute.GroupNormShape{
	groupsOf(0, 4, 3, 2), groupsOf(2, 4, 0, 2), groupsOf(3, 4, 1, 4), groupsOf(3, 6, 2, 2), groupsOf(2, 10, 3, 2), groupsOf(3, 12, 5, 3),
	groupsOf(21, 128, 1, 2), groupsOf(3, 771, 1, 1), groupsOf(2, 1100, 1, 1), groupsOf(2, 128, 49, 2), groupsOf(1, 64, 196, 1),
	groupsOf(1, 2, 4100, 2), groupsOf(300, 4, 2, 1),
}

// oftenPresent leaves out one operand in four.
func (r *rig) oftenPresent(b device.Buffer) device.Buffer {
	if r.random.IntN(4) == 0 {
		return device.Buffer{}
	}
	return b
}

// groupNormBothWays completes k with operands like x, and launches it and its gradient.
func (r *rig) groupNormBothWays(k compute.GroupNorm, parameters device.DType) {
	s, t, n := k.Shape, k.X.DType(), k.X.Len()
	k.Y, k.Stats, k.Eps = r.blank(t, n), r.blank(device.Float32, 2*s.Batch*s.Groups), 1e-3
	k.Weight, k.Bias = r.oftenPresent(r.normal(parameters, s.Channels)), r.oftenPresent(r.normal(parameters, s.Channels))
	r.launch(k)
	r.launch(compute.GroupNormGrad{
		DX: r.oftenPresent(r.blank(t, n)), DWeight: r.oftenPresent(r.blank(parameters, s.Channels)), DBias: r.oftenPresent(r.blank(parameters, s.Channels)),
		DY: r.normal(t, n), X: k.X, Stats: k.Stats, Weight: k.Weight, Shape: s, Uncentered: k.Uncentered, ChannelsLast: k.ChannelsLast,
	})
}

func TestGroupNormMatchesTheCPU(t *testing.T) {
	compare(t, normTolerance, func(r *rig) {
		for _, s := range groupShapes {
			for _, k := range []compute.GroupNorm{{}, {Uncentered: true}, {ChannelsLast: s.Spatial > 0}} {
				for _, dtype := range floatTypes {
					k.Shape, k.X = s, r.normal(dtype, s.Batch*s.Channels*s.Spatial)
					r.groupNormBothWays(k, floatTypes[r.random.IntN(len(floatTypes))])
				}
			}
		}
	})
}

func TestANaNSpoilsOnlyItsOwnGroupAndChannel(t *testing.T) {
	compare(t, normTolerance, func(r *rig) {
		for _, last := range []bool{false, true} {
			s, spoilt := groupsOf(2, 8, 5, 2), r.normal(device.Float32, 80)
			r.launch(compute.Fill{Dst: spoilt.Slice(21, 22), Value: float32(math.NaN())})
			r.groupNormBothWays(compute.GroupNorm{X: spoilt, Shape: s, ChannelsLast: last}, device.Float32)
			r.launch(compute.GroupNormGrad{
				DWeight: r.blank(device.Float32, 8), DBias: r.blank(device.Float32, 8), DY: spoilt,
				X: r.normal(device.Float32, 80), Stats: r.normal(device.Float32, 8), Shape: s, ChannelsLast: last,
			})
		}
	})
}

func TestGroupNormBitsDoNotDependOnAlignment(t *testing.T) {
	run := func(skew int) (contents [][]float32) {
		r := newRig(t, gputest.Device(t, 0))
		r.skew = skew
		for _, s := range []compute.GroupNormShape{groupsOf(9, 128, 1, 2), groupsOf(2, 64, 49, 2)} {
			for _, dtype := range floatTypes[:2] {
				for _, last := range []bool{false, true} {
					r.groupNormBothWays(compute.GroupNorm{X: r.normal(dtype, s.Batch*s.Channels*s.Spatial), Shape: s, ChannelsLast: last}, dtype)
				}
			}
		}
		for _, values := range r.read() {
			contents = append(contents, values[skew:])
		}
		return contents
	}
	require.Equal(t, run(0), run(1))
}

func TestNormsKeepTheVarianceFarFromTheMean(t *testing.T) {
	const n = 20_000
	outlier := make([]float32, n)
	outlier[0] = 1000.1
	mean := float64(outlier[0]) / n
	for _, c := range []struct {
		x              []float32
		mean, variance float64
	}{
		{[]float32{10000, 10001, 10002, 10003}, 10001.5, 1.25},
		{slices.Repeat([]float32{1e7, 1e7 + 1}, n/2), 1e7 + 0.5, 0.25},
		{slices.Repeat([]float32{12345.678}, 98), float64(float32(12345.678)), 0},
		{outlier, mean, mean * mean * (n - 1)},
	} {
		r, size := newRig(t, gputest.Device(t, 0)), len(c.x)
		group, batch, x := r.blank(device.Float32, 2), r.blank(device.Float32, 3), r.values(device.Float32, c.x...)
		r.launch(compute.GroupNorm{Y: r.blank(device.Float32, size), Stats: group, X: x, Shape: groupsOf(1, 2, size/2, 1), Eps: 1e-5})
		r.launch(compute.BatchStats{Stats: batch, X: x, Shape: compute.ChannelShape{Rows: size / 2, Channels: 1, Spatial: 2}})
		contents := r.read()
		ofGroup, ofBatch := contents[0][guards:], contents[1][guards:]
		require.Equal(t, []float32{float32(c.mean), float32(c.mean)}, []float32{ofGroup[0], ofBatch[0]})
		require.InEpsilon(t, 1/math.Sqrt(c.variance+1e-5), ofGroup[1], 3e-7)
		require.InEpsilon(t, c.mean, float64(ofBatch[0])+float64(ofBatch[1]), 1e-10)
		require.InDelta(t, c.variance, ofBatch[2], 1e-7*c.variance)
	}
}

func TestBatchNormMatchesTheCPU(t *testing.T) {
	compare(t, normTolerance, func(r *rig) {
		// The last has so many channels that a thread takes several places.
		for i, size := range [][3]int{{0, 3, 2}, {2, 3, 0}, {5, 1, 1}, {70, 37, 1}, {9, 5, 49}, {2100, 2, 1}, {2, 2, 700}, {1, 4096, 67}} {
			s := compute.ChannelShape{Rows: size[0], Channels: size[1], Spatial: size[2]}
			dtype, parameters, c, n := floatTypes[i%3], floatTypes[i/3], s.Channels, s.Channels*s.PerChannel()
			r.skew = i % 2
			x, dy, stats, sums := r.normal(dtype, n), r.normal(dtype, n), r.blank(device.Float32, 3*c), r.blank(device.Float32, 2*c)
			norm := compute.ChannelNorm{Mean: r.oftenPresent(stats.Slice(0, c)), Variance: stats.Slice(2*c, 3*c), Shape: s, Eps: 1e-3}
			weight := r.oftenPresent(r.normal(parameters, c))
			r.launch(compute.BatchStats{Stats: stats, X: x, Shape: s})
			r.launch(compute.BatchNorm{Y: r.blank(dtype, n), X: x, Weight: weight, Bias: r.oftenPresent(r.normal(parameters, c)), Norm: norm})
			r.launch(compute.BatchNormSums{Sums: sums, DBias: r.blank(parameters, c), DY: dy, X: x, Norm: norm})
			r.launch(compute.BatchNormSums{DWeight: r.blank(parameters, c), DY: dy, X: x, Norm: norm})
			r.launch(compute.BatchNormInputGrad{DX: r.blank(dtype, n), DY: dy, X: x, Weight: weight, Sums: sums, Norm: norm, Count: s.PerChannel() + 3})
		}
	})
}

func TestTrackHasTheCPUsBits(t *testing.T) {
	const channels = 300
	compare(t, exactly, func(r *rig) {
		for _, last := range []float64{1, math.Inf(1), math.NaN()} {
			stats := r.normal(device.Float32, 3*channels)
			r.launch(compute.Fill{Dst: stats.Slice(3*channels-1, 3*channels), Value: float32(last)})
			for statistic, n := range []int{compute.RunningMean: channels, compute.RunningVariance: channels, compute.BatchCount: 1} {
				for i, count := range []int{7, 70_000, 0} {
					dst, src := r.blank(floatTypes[i], n), r.normal(floatTypes[i], n)
					r.launch(compute.Track{Statistic: compute.Statistic(statistic), Dst: dst, Src: src, Stats: stats, Count: count, Momentum: 0.1})
				}
			}
		}
	})
}
