package compute

import "github.com/zeroshard/zeroshard/device"

// Each of these runs the method of kernel.Channels that it is named for over all the tiles.

func (t tiling) moments(shared *workspace, x device.Buffer, mean []float32) (sum, squares []float32) {
	return t.sum(shared, func(w *workspace, tile channelTile, sum, squares []float32) {
		loops := tile.about(mean)
		loops.Moments(sum, squares, stagingFor(loops.Run(), x).input(w, x, tile.values))
	})
}

func (t tiling) normalize(y, x device.Buffer, mean, scale, shift []float32) {
	t.each(func(w *workspace, _ int, tile channelTile) {
		loops, c := tile.about(mean), tile.channels
		operands := stagingFor(loops.Run(), y, x)
		out := operands.output(w, y, tile.values)
		loops.Normalize(out, operands.input(w, x, tile.values), c.of(scale), c.of(shift))
		operands.commit(y, tile.values, out)
	})
}

func (t tiling) gradSums(shared *workspace, dy, x device.Buffer, mean []float32) (sum, dot []float32) {
	return t.sum(shared, func(w *workspace, tile channelTile, sum, dot []float32) {
		loops := tile.about(mean)
		operands := stagingFor(loops.Run(), dy, x)
		loops.GradSums(sum, dot, operands.input(w, dy, tile.values), operands.input(w, x, tile.values))
	})
}

func (t tiling) inputGrad(dx, dy, x device.Buffer, mean, scale, offset, slope []float32) {
	t.each(func(w *workspace, _ int, tile channelTile) {
		loops, c := tile.about(mean), tile.channels
		operands := stagingFor(loops.Run(), dx, dy, x)
		out := operands.output(w, dx, tile.values)
		loops.InputGrad(out, operands.input(w, dy, tile.values), operands.input(w, x, tile.values), c.of(scale), c.of(offset), c.of(slope))
		operands.commit(dx, tile.values, out)
	})
}
