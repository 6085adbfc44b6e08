package compute

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

// byPatches returns a convolution's result and gradients as the general method gives them.
func (c convolution) byPatches() (y, dx, dw device.Buffer) {
	like := func(b device.Buffer) device.Buffer { return unwritten(b.DType(), b.Len()) }
	s, y, dx, dw := c.forward.Shape, like(c.forward.Y), like(c.input.DX), like(c.weight.DW)
	x, dy, filters := s.inputs(c.forward.X), s.outputs(c.input.DY), s.filters(c.forward.W)
	s.byPatches(s.outputs(y), x, filters, c.forward.Bias)
	s.byPhases(s.inputs(dx), dy, filters)
	filterGrad{s, x, dy}.byPatches(new(workspace), s.filters(dw), dy.bounds(), span{0, s.InChannels})
	return y, dx, dw
}

// Small whole numbers have exact sums in any order, so the methods must agree.
func TestWinogradsMethodIsExactOnWholeNumbers(t *testing.T) {
	s := newSource()
	for _, shape := range []ConvShape{
		{0, 32, 6, 6, 32, 3, 3, 1, 1, true},
		{7, 32, 7, 7, 32, 3, 3, 1, 1, true}, // bands of samples, whose squares overhang
		{1, 32, 8, 9, 48, 3, 3, 1, 0, false},
		{1, 32, 4, 3, 32, 3, 3, 1, 3, true},
		{1, 144, 6, 6, 80, 3, 3, 1, 1, true},   // several blocks of channels
		{1, 32, 13, 237, 32, 3, 3, 1, 1, true}, // shares of rows, and rows that are longer than a band
	} {
		require.True(t, shape.winograd())
		c := s.convolution(s.dtype, shape)
		for _, b := range []device.Buffer{c.forward.X, c.forward.W, c.forward.Bias, c.input.DY} {
			values := make([]float32, b.Len())
			for i := range values {
				values[i] = float32(s.IntN(5) - 2)
			}
			narrow(b, values)
		}
		c.Run()
		y, dx, dw := c.byPatches()
		for got, want := range map[*device.Buffer]device.Buffer{&c.forward.Y: y, &c.input.DX: dx, &c.weight.DW: dw} {
			require.True(t, slices.Equal(float32s(want), float32s(*got)), "%+v", shape)
		}
	}
}

func TestWinogradsMethodRoundsAboutAsWellAsADirectSum(t *testing.T) {
	c := newSource().convolution(single, ConvShape{1, 64, 10, 10, 32, 3, 3, 1, 1, true})
	Map{Func: MapGate, Dst: c.forward.X, A: c.forward.X, B: c.forward.X}.Run() // as after a ReLU, whose mean is not zero
	c.Run()
	distance := func(want []exact, got device.Buffer) (d float64) {
		for i, v := range float64s(got) {
			d = math.Hypot(d, v-want[i].value)
		}
		return d
	}
	y, dx, dw, _ := c.exact()
	directY, directDX, directDW := c.byPatches()
	assert.Less(t, distance(y, c.forward.Y)/distance(y, directY), 2.0)
	assert.Less(t, distance(dx, c.input.DX)/distance(dx, directDX), 2.0)
	assert.Less(t, distance(dw, c.weight.DW)/distance(dw, directDW), 2.0)
}
