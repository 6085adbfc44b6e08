package kernels_test

import (
	"testing"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

func TestPoolingHasTheCPUsBits(t *testing.T) {
	compare(t, exactly, func(r *rig) {
		for i, s := range []compute.PoolShape{
			{Batch: 0, Channels: 2, Height: 4, Width: 4, Size: 2, Stride: 2},
			{Batch: 2, Channels: 3, Height: 9, Width: 12, Size: 3, Stride: 2, Padding: 1},
			{Batch: 2, Channels: 5, Height: 7, Width: 5, Size: 2, Stride: 2},
			{Batch: 1, Channels: 2, Height: 10, Width: 8, Size: 2, Stride: 3},
			{Batch: 3, Channels: 1, Height: 3, Width: 6, Size: 5, Stride: 1, Padding: 2},
			{Batch: 2, Channels: 40, Height: 4, Width: 4, Size: 4, Stride: 4},
		} {
			h, w := s.Out()
			in, out, t := s.Batch*s.Channels*s.Height*s.Width, s.Batch*s.Channels*h*w, floatTypes[i%len(floatTypes)]
			for _, s.ChannelsLast = range []bool{false, true} {
				for _, draw := range []func(device.DType, int) device.Buffer{r.coarse, r.awkward} {
					x, dy, places := draw(t, in), draw(t, out), r.blankInts(out)
					r.launch(compute.MaxPool{Y: r.blank(t, out), Places: places, X: x, Shape: s})
					r.launch(compute.MaxPoolGrad{DX: r.blank(t, in), DY: dy, Places: places, Shape: s})
					r.launch(compute.AvgPool{Y: r.blank(t, out), X: x, Shape: s})
					r.launch(compute.AvgPoolGrad{DX: r.blank(t, in), DY: dy, Shape: s})
				}
			}
		}
	})
}

func TestChannelsMoveAsOnTheCPU(t *testing.T) {
	compare(t, exactly, func(r *rig) {
		for i, shape := range [][3]int{{0, 3, 4}, {1, 1, 1}, {2, 3, 100}, {3, 32, 64}, {2, 70, 33}} {
			n, t := shape[0]*shape[1]*shape[2], floatTypes[i%len(floatTypes)]
			for _, last := range []bool{false, true} {
				r.launch(compute.MoveChannels{Dst: r.blank(t, n), Src: r.awkward(t, n), Batch: shape[0], Channels: shape[1], Pixels: shape[2], Last: last})
			}
		}
	})
}
