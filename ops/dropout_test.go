package ops_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
)

func TestDropoutDrawsItsMaskAgainForTheGradient(t *testing.T) {
	const n, p = 100_000, 0.75
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		m := &meter{on: on}
		x := newTape(t, m.options()).Full(device.BFloat16, 1, n).Watch()
		y := x.Dropout(p, 1)
		assert.Equal(t, 2*2*n, m.live, "nothing is saved")
		mask, counts := floats(t, y), map[float32]int{}
		for _, v := range mask {
			counts[v]++
		}
		assert.Equal(t, n, counts[0]+counts[4])
		assert.InDelta(t, n*p, counts[0], 4*math.Sqrt(n*p*(1-p)))
		assert.NotEqual(t, mask[:1000], mask[32<<10:][:1000], "each thread has draws of its own")
		assert.Equal(t, mask, floats(t, backward(t, y.Sum(), inputs(x))[0]))
		assert.Equal(t, mask, floats(t, x.Cast(device.Float32).Dropout(p, 1)))
		assert.NotEqual(t, mask, floats(t, x.Dropout(p, 2)))
		assert.Equal(t, make([]float32, n), floats(t, x.Dropout(1, 1)))
	})
}

func TestNoDropoutIsAView(t *testing.T) {
	m := &meter{}
	x := vector(1, 2).on(newTape(t, m.options())).Watch()
	y := x.Dropout(0, 1)
	assert.Equal(t, 8, m.live)
	assert.Equal(t, []float32{1, 1}, floats(t, backward(t, y.Sum(), inputs(x))[0]))
}
