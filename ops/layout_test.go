package ops_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

func TestChannelsMove(t *testing.T) {
	first := array{[]int{2, 2, 3}, []float32{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}}
	last := array{[]int{2, 3, 2}, []float32{1, 4, 2, 5, 3, 6, 7, 10, 8, 11, 9, 12}}
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		tape := newTape(t, ops.Options{Device: on})
		check := func(move func(*ops.Tensor) *ops.Tensor, from, to array) {
			for _, dtype := range floatTypes {
				x := from.on(tape).Cast(dtype).Watch()
				y := move(x)
				assert.Equal(t, to, array{y.Shape(), floats(t, y)})
				grad := backward(t, y, ops.BackwardOptions{Inputs: tensors{x}, Grad: to.on(tape)})[0]
				assert.Equal(t, from, array{grad.Shape(), floats(t, grad)})
			}
		}
		check((*ops.Tensor).ToChannelsLast, first, last)
		check((*ops.Tensor).ToChannelsFirst, last, first)
	})
}

func TestLayoutsAgree(t *testing.T) {
	window := func(l ops.Layout) ops.Window { return ops.Window{Size: 3, Stride: 2, Padding: 1, Layout: l} }
	for name, op := range map[string]func(x tensors, l ops.Layout) *ops.Tensor{
		"conv2d": func(x tensors, l ops.Layout) *ops.Tensor {
			return x[0].Conv2d(x[1], x[2], ops.ConvOptions{Stride: 2, Padding: 1, Layout: l})
		},
		"max pool":            func(x tensors, l ops.Layout) *ops.Tensor { return x[0].MaxPool2d(window(l)) },
		"average pool":        func(x tensors, l ops.Layout) *ops.Tensor { return x[0].AvgPool2d(window(l)) },
		"global average pool": func(x tensors, l ops.Layout) *ops.Tensor { return x[0].GlobalAvgPool2d(l) },
	} {
		t.Run(name, func(t *testing.T) {
			tape := newTape(t, ops.Options{Device: devicetest.Opaque(t)})
			for _, dtype := range floatTypes {
				for _, batch := range []int{0, 2} {
					xs := watchAll(tape, dtype, []array{noise(1, batch, 5, 9, 7), noise(2, 4, 5, 3, 2), noise(3, 4)})
					first, last := op(xs, ops.ChannelsFirst), op(tensors{xs[0].ToChannelsLast(), xs[1], xs[2]}, ops.ChannelsLast).ToChannelsFirst()
					require.Equal(t, first.String(), last.String())
					assert.Equal(t, floats(t, first), floats(t, last))

					options := ops.BackwardOptions{Inputs: xs[:1], Grad: noise(4, first.Shape()...).on(tape)}
					if name == "conv2d" {
						options.Inputs = xs
					}
					got := backward(t, last, options)
					for i, want := range backward(t, first, options) {
						if want.Len() > 0 {
							assertClose(t, array{want.Shape(), floats(t, want)}, got[i], "a gradient")
						}
					}
				}
			}
		})
	}
}
