package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// Each of these runs the method of cpu.Channels that it is named for over all the tiles.

func (t tiling) moments(shared *workspace, input device.Buffer, mean []float32) (sum, squares []float32) {
	return t.sum(shared, func(w *workspace, tile channelTile, sum, squares []float32) {
		loops := tile.about(mean)
		x, _, _ := stage(loops.Run(), input, device.Buffer{}, device.Buffer{})
		loops.Moments(sum, squares, x.input(w, tile.values))
	})
}

func (t tiling) normalize(output, input device.Buffer, mean, scale, shift []float32) {
	t.each(func(w *workspace, _ int, tile channelTile) {
		loops, c := tile.about(mean), tile.channels
		x, _, y := stage(loops.Run(), input, device.Buffer{}, output)
		y.write(w, tile.values, func(y cpu.Values) { loops.Normalize(y, x.input(w, tile.values), c.of(scale), c.of(shift)) })
	})
}

func (t tiling) gradSums(shared *workspace, outputGrad, input device.Buffer, mean []float32) (sum, dot []float32) {
	return t.sum(shared, func(w *workspace, tile channelTile, sum, dot []float32) {
		loops := tile.about(mean)
		x, dy, _ := stage(loops.Run(), input, outputGrad, device.Buffer{})
		loops.GradSums(sum, dot, dy.input(w, tile.values), x.input(w, tile.values))
	})
}

func (t tiling) inputGrad(inputGrad, outputGrad, input device.Buffer, mean, scale, offset, slope []float32) {
	t.each(func(w *workspace, _ int, tile channelTile) {
		loops, c := tile.about(mean), tile.channels
		x, dy, dx := stage(loops.Run(), input, outputGrad, inputGrad)
		dx.write(w, tile.values, func(dx cpu.Values) {
			loops.InputGrad(dx, dy.input(w, tile.values), x.input(w, tile.values), c.of(scale), c.of(offset), c.of(slope))
		})
	})
}
