package ops_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

func (a array) transposed() array {
	rows, cols := a.Shape[0], a.Shape[1]
	values := make([]float32, len(a.Values))
	for i, v := range a.Values {
		values[i%cols*rows+i/cols] = v
	}
	return array{[]int{cols, rows}, values}
}

func TestLinearTIsLinearOfTheTransposedWeight(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		for _, dtype := range floatTypes {
			tape := newTape(t, ops.Options{Device: on})
			weight, grad := noise(1, 7, 5), noise(3, 2, 3, 7).on(tape)
			xs := watchAll(tape, dtype, []array{noise(0, 2, 3, 5), weight, noise(2, 7), weight.transposed()})
			onHost := func(x *ops.Tensor) array { return array{x.Shape(), floats(t, x)} }
			want, got := xs[0].Linear(xs[1], xs[2]), xs[0].LinearT(xs[3], xs[2])
			assertClose(t, onHost(want), got, "the result")
			wants := backward(t, want, ops.BackwardOptions{Inputs: xs[:3], Grad: grad})
			gots := backward(t, got, ops.BackwardOptions{Inputs: tensors{xs[0], xs[3], xs[2]}, Grad: grad})
			assertClose(t, onHost(wants[0]), gots[0], "x's gradient")
			assertClose(t, onHost(wants[1]).transposed(), gots[1], "the weight's gradient")
			assertClose(t, onHost(wants[2]), gots[2], "the bias's gradient")
		}
	})
}

func TestLinearFreesItsInputBeforeItMakesThatGradient(t *testing.T) {
	const rows, in = 100, 50
	m, k := &meter{}, newKeeper(t, device.CPU())
	tape := newTape(t, m.options())
	leaf := noise(0, 1, in).on(tape).Watch()
	x := leaf.TakeRows(make([]int32, rows))
	y := x.Linear(tape.Weight(k.weight("w", device.Float32, noise(1, 1, in))), nil)
	x.Free()
	backward(t, y.Sum(), ops.BackwardOptions{Inputs: tensors{leaf}, Sinks: k.sinks})
	assert.Less(t, m.peak, 2*4*rows*in)
}
