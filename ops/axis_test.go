package ops_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

func TestSoftmaxTakesMasksAndLargeLogits(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		tape := newTape(t, ops.Options{Device: on})
		x, y := vector(1e30, -inf, 1e30).on(tape).Watch(), vector(0, -inf, float32(math.Log(3))).on(tape).Watch()
		assert.InDeltaSlice(t, []float32{0.5, 0, 0.5}, floats(t, x.Softmax(0)), 1e-6)
		divergence := x.KLDivergence(y)
		assert.InDelta(t, math.Log(4.0/3)/2, floats(t, divergence)[0], 1e-6)
		grads := backward(t, divergence, inputs(x, y))
		assert.InDeltaSlice(t, []float64{math.Log(3) / 4, 0, -math.Log(3) / 4}, floats(t, grads[0]), 1e-6)
		assert.InDeltaSlice(t, []float32{-0.25, 0, 0.25}, floats(t, grads[1]), 1e-6)
	})
}

// A rank may have no samples.
func TestAxesMayBeEmpty(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		tape := newTape(t, ops.Options{Device: on})
		x, w := noise(1, 0, 2, 3).on(tape), noise(2, 2, 3).on(tape).Watch()
		y := x.Add(w).Concat(0, x).Slice(2, 1, 3).Transpose(0, 2).Transpose(2, 0).MatMul(w).Softmax(1)
		y = y.MatMul(y.Transpose(1, 2)).MaxAlong(1).SumAlong(0)
		assert.Equal(t, make([]float32, 6), floats(t, backward(t, y.Sum(), inputs(w))[0]))
	})
}

func TestLargeTensorsAreMovedWhole(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		for _, dtype := range floatTypes {
			x := noise(1, 7, 101, 103).on(newTape(t, ops.Options{Device: on})).Cast(dtype)
			values, turned := floats(t, x), floats(t, x.Transpose(0, 2))
			for i, v := range values {
				if turned[(i%103*101+i/103%101)*7+i/(101*103)] != v {
					t.Fatalf("element %d of %v is out of place", i, dtype)
				}
			}
			assert.Equal(t, values, floats(t, x.Slice(1, 0, 40).Concat(1, x.Slice(1, 40, 40), x.Slice(1, 40, 101))))
		}
	})
}
