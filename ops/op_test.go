package ops_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

func TestAnOwnOperatorTakesWeightsAndHooksOnAnyDevice(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		s, k := newShelf(t), newKeeper(t, on)
		tape := newTape(t, ops.Options{Device: on, SaveHook: s.hook()})
		y := tanh(tape.Weight(k.weight("w", device.Float32, vector(0, 1))))
		loss := y.Scale(2).Sum()
		y.Free()
		backward(t, loss, ops.BackwardOptions{Sinks: k.sinks})
		assert.InDeltaSlice(t, []float32{2, 0.839949}, k.grads["w"], 1e-6)
		assert.Equal(t, 1, s.unpacks)
	})
}

func TestARuleSeesOnlyWhatItReadsAndWhatIsNeeded(t *testing.T) {
	tape := newTape(t, ops.Options{})
	lens := func(buffers ...device.Buffer) (n []int) {
		for _, b := range buffers {
			n = append(n, b.Len())
		}
		return n
	}
	failure := errors.New("its own error")
	a, b := noise(0, 2).on(tape).Watch(), noise(0, 3).on(tape).Watch()
	y := tape.Apply(ops.Op{
		Name: "probe", Inputs: tensors{a, b, nil}, DType: device.Float32, StateLen: 4,
		Forward: func(c ops.Call) error {
			assert.Equal(t, []int{2, 3, 0, 1, 4}, lens(c.In[0], c.In[1], c.In[2], c.Out, c.State))
			return nil
		},
		Rules: []ops.Rule{{For: []int{0, 1, 2}, Reads: []int{0, 2, ops.State}, Run: func(c ops.Call) error {
			assert.Equal(t, []int{2, 0, 0, 0, 4}, lens(c.In[0], c.In[1], c.In[2], c.Out, c.State))
			assert.Equal(t, []int{0, 3, 0}, lens(c.DIn...))
			return failure
		}}},
	})
	_, err := y.Backward(inputs(b))
	require.ErrorIs(t, err, failure)
	assert.EqualError(t, err, "backward: probe: its own error")
}

func TestAPanicInAnOperatorReleasesItsLeases(t *testing.T) {
	on := devicetest.CPU(t)
	tape, k := newTape(t, ops.Options{Device: on}), newKeeper(t, on)
	w := tape.Weight(k.weight("w", device.Float32, vector(1)))
	assert.Panics(t, func() {
		tape.Apply(ops.Op{Inputs: tensors{w}, DType: device.Float32, Forward: func(ops.Call) error { panic("oops") }})
	})
	assert.Equal(t, []string{"w"}, k.leases)
	assert.Zero(t, k.held)
}
