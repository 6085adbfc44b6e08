package compute

import "github.com/zeroshard/zeroshard/device"

// Each of these runs the method of kernel.Channels that it is named for over all the shape's values, on several threads.

func (s ChannelShape) moments(shared *workspace, x device.Buffer, mean []float32) (sum, squares []float32) {
	return s.tiling().sum(shared, func(w *workspace, t channelTile, sum, squares []float32) {
		t.about(mean).Moments(sum, squares, w.input(t.of(x)))
	})
}

func (s ChannelShape) normalize(y, x device.Buffer, mean, scale, shift []float32) {
	s.tiling().each(func(w *workspace, _ int, t channelTile) {
		out := w.output(t.of(y))
		t.about(mean).Normalize(out, w.input(t.of(x)), t.channels.of(scale), t.channels.of(shift))
		commit(t.of(y), out)
	})
}

func (s ChannelShape) gradSums(shared *workspace, dy, x device.Buffer, mean []float32) (sum, dot []float32) {
	return s.tiling().sum(shared, func(w *workspace, t channelTile, sum, dot []float32) {
		t.about(mean).GradSums(sum, dot, w.input(t.of(dy)), w.input(t.of(x)))
	})
}

func (s ChannelShape) inputGrad(dx, dy, x device.Buffer, mean, scale, offset, slope []float32) {
	s.tiling().each(func(w *workspace, _ int, t channelTile) {
		out, c := w.output(t.of(dx)), t.channels
		t.about(mean).InputGrad(out, w.input(t.of(dy)), w.input(t.of(x)), c.of(scale), c.of(offset), c.of(slope))
		commit(t.of(dx), out)
	})
}
