package compute

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

// exactPools returns the results and the gradients of max pooling and of average pooling.
func exactPools(s PoolShape, x, dy []float64) (greatest, greatestGrad, mean, meanGrad []exact) {
	greatest, mean, greatestGrad, meanGrad = make([]exact, len(dy)), make([]exact, len(dy)), make([]exact, len(x)), make([]exact, len(x))
	outH, outW := s.Out()
	area := float64(s.Size * s.Size)
	for out := range dy {
		plane, top, left := out/(outH*outW), out/outW%outH*s.Stride-s.Padding, out%outW*s.Stride-s.Padding
		out = place(out, s.Channels, outH*outW, s.ChannelsLast)
		best := -1
		for i := max(top, 0); i < min(top+s.Size, s.Height); i++ {
			for j := max(left, 0); j < min(left+s.Size, s.Width); j++ {
				in := place((plane*s.Height+i)*s.Width+j, s.Channels, s.Height*s.Width, s.ChannelsLast)
				mean[out].add(x[in] / area)
				meanGrad[in].add(dy[out] / area)
				if best < 0 || x[in] > x[best] {
					best = in
				}
			}
		}
		greatest[out].add(x[best])
		greatestGrad[best].add(dy[out])
	}
	return greatest, greatestGrad, mean, meanGrad
}

func TestPoolingMatchesFloat64(t *testing.T) {
	s := newSource()
	shapes := []PoolShape{
		{0, 2, 5, 5, 3, 2, 1, false},
		{2, 0, 5, 5, 3, 2, 1, false},
		{1, bandChannels + 3, 41, 20, 3, 2, 1, false}, // several bands, of rows and of channels
		{1, bandChannels, 7, 200, 2, 5, 0, false},     // bands that no window covers
	}
	for range 40 {
		size := 1 + s.IntN(4)
		shapes = append(shapes, PoolShape{1 + s.IntN(3), 1 + s.IntN(20), size + s.IntN(8), size + s.IntN(8), size, 1 + s.IntN(4), s.IntN(size/2 + 1), false})
	}
	for _, shape := range shapes {
		for _, shape.ChannelsLast = range []bool{false, true} {
			h, w := shape.Out()
			ins, outs := shape.Batch*shape.Channels*shape.Height*shape.Width, shape.Batch*shape.Channels*h*w
			x, dy, places := float32s(s.normal(device.Float32, ins)), s.normal(s.dtype(), outs), device.Floats(make([]float32, outs)).As(device.Int32)
			for i, v := range x {
				x[i] = float32(math.Round(float64(2 * v))) // so that there are ties
			}
			images := bufferOf(s.dtype(), x...)
			greatest, greatestGrad, mean, meanGrad := exactPools(shape, float64s(images), float64s(dy))

			y, dx := unwritten(s.dtype(), outs), unwritten(s.dtype(), ins)
			MaxPool{y, places, images, shape}.Run()
			MaxPoolGrad{dx, dy, places, shape}.Run()
			requireNear(t, greatest, y, "MaxPool", shape)
			requireNear(t, greatestGrad, dx, "MaxPoolGrad", shape)
			AvgPool{y, images, shape}.Run()
			AvgPoolGrad{dx, dy, shape}.Run()
			requireNear(t, mean, y, "AvgPool", shape)
			requireNear(t, meanGrad, dx, "AvgPoolGrad", shape)
		}
	}
}

func TestMoveChannelsTransposesEachSample(t *testing.T) {
	s := newSource()
	for _, shape := range [][3]int{{0, 3, 4}, {2, 0, 4}, {2, 3, 0}, {5, 1, 9}, {3, 7, 1}, {2, 3, bandFloats/3 + 50}, {2, bandChannels + 9, 49}} {
		batch, channels, pixels := shape[0], shape[1], shape[2]
		for _, dtype := range floatTypes {
			first := s.normal(dtype, batch*channels*pixels)
			last, back, want := unwritten(dtype, first.Len()), unwritten(dtype, first.Len()), make([]float32, first.Len())
			for i, v := range float32s(first) {
				want[place(i, channels, pixels, true)] = v
			}
			MoveChannels{last, first, batch, channels, pixels, true}.Run()
			MoveChannels{back, last, batch, channels, pixels, false}.Run()
			require.Equal(t, bitsOf(bufferOf(dtype, want...), first), bitsOf(last, back))
		}
	}
}
