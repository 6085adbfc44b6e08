package ops_test

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
)

func batchNorm(x, weight, bias *ops.Tensor, options ops.BatchNormOptions) *ops.Tensor {
	y, moved := x.BatchNorm(weight, bias, options)
	moved.Free()
	return y
}

func startingStats(tape *ops.Tape, channels int) ops.RunningStats {
	return ops.RunningStats{Mean: tape.Full(device.Float32, 0, channels), Variance: tape.Full(device.Float32, 1, channels)}
}

func TestFrozenParametersOfANormGetNoMemory(t *testing.T) {
	const channels, size = 10, 3 * 10 * 7
	for name, norm := range map[string]struct {
		apply   func(x, weight, bias *ops.Tensor) *ops.Tensor
		forGrad []int // what backward allocates besides the parameters' gradients
	}{
		"group": {func(x, w, b *ops.Tensor) *ops.Tensor { return x.GroupNorm(2, w, b, ops.GroupNormOptions{}) }, []int{size}},
		"batch": {func(x, w, b *ops.Tensor) *ops.Tensor { return batchNorm(x, w, b, ops.BatchNormOptions{}) }, []int{size, 2 * channels}},
		"evaluation": {func(x, w, b *ops.Tensor) *ops.Tensor {
			return batchNorm(x, w, b, ops.BatchNormOptions{Evaluate: true, Running: startingStats(x.Tape(), channels)})
		}, []int{size}},
	} {
		for _, trained := range [][]string{nil, {"weight"}, {"bias"}, {"weight", "bias"}} {
			m, k := &meter{}, newKeeper(t, device.CPU())
			tape := newTape(t, m.options())
			parameter := func(name string) *ops.Tensor {
				w := k.weight(name, device.BFloat16, noise(1, channels))
				w.Frozen = !slices.Contains(trained, name)
				return tape.Weight(w)
			}
			x := noise(2, 3, channels, 7).on(tape).Cast(device.BFloat16).Watch()
			y, grad := norm.apply(x, parameter("weight"), parameter("bias")), tape.Full(device.BFloat16, 1, 3, channels, 7)
			m.lens = nil
			backward(t, y, ops.BackwardOptions{Inputs: tensors{x}, Grad: grad, Sinks: k.sinks})
			assert.ElementsMatch(t, append(slices.Repeat([]int{channels}, len(trained)), norm.forGrad...), m.lens, "%s, %v", name, trained)
			assert.ElementsMatch(t, trained, slices.Collect(maps.Keys(k.grads)), name)
		}
	}
}

func TestEvaluationSavesNoInputForItsGradient(t *testing.T) {
	m := &meter{}
	tape := newTape(t, m.options())
	x := noise(1, 100, 4).on(tape)
	leaf := x.Watch()
	y := batchNorm(leaf, nil, nil, ops.BatchNormOptions{Evaluate: true, Running: startingStats(tape, 4)})
	before := m.live
	x.Free()
	leaf.Free()
	assert.Equal(t, before-4*y.Len(), m.live)
}

func TestSyncBatchNormAllocatesAsOnOneRank(t *testing.T) {
	allocations := func(ranks int) []int {
		meters := make([]meter, ranks)
		require.NoError(t, comm.Run(t.Context(), ranks, func(ctx context.Context, group comm.Group) error {
			tape := ops.NewTape(ctx, meters[group.Rank()].options())
			defer tape.Close()
			x := noise(group.Rank(), 3, 4, 5).on(tape).Watch()
			_, err := batchNorm(x, nil, nil, ops.BatchNormOptions{Group: group, Running: startingStats(tape, 4)}).Sum().Backward(inputs(x))
			return err
		}))
		return meters[0].lens
	}
	assert.Equal(t, allocations(1), allocations(3))
}

// After a forward together, one rank goes on alone: anything more that it said to the other would be an error.
func TestOnlyTrainingAndTheInputsGradientCommunicate(t *testing.T) {
	require.NoError(t, comm.Run(t.Context(), 2, func(ctx context.Context, group comm.Group) error {
		tape := ops.NewTape(ctx, ops.Options{})
		defer tape.Close()
		x, weight := noise(group.Rank(), 3, 4).on(tape), noise(2, 4).on(tape).Watch()
		loss := tape.Recompute(func() *ops.Tensor {
			y := batchNorm(x, weight, nil, ops.BatchNormOptions{Group: group})
			defer y.Free()
			return y.Mul(y).Sum() // whose rule needs y again
		})
		if group.Rank() == 1 {
			return tape.Err()
		}
		batchNorm(x, nil, nil, ops.BatchNormOptions{Group: group, Evaluate: true})
		batchNorm(x, nil, nil, ops.BatchNormOptions{Group: group, Evaluate: true, Running: startingStats(tape, 4)})
		_, err := loss.Backward(inputs(weight))
		return err
	}))
}

func TestNormsNameWhatIsWrong(t *testing.T) {
	type options = ops.BatchNormOptions
	var tape *ops.Tape
	ones := func(shape ...int) *ops.Tensor { return tape.Full(device.Float32, 1, shape...) }
	running := func(mean, variance, batches *ops.Tensor) options {
		return options{Running: ops.RunningStats{Mean: mean, Variance: variance, Batches: batches}}
	}
	for want, call := range map[string]func(){
		"batch norm: input [6] is not [batch channels ...]": func() { batchNorm(ones(6), nil, nil, options{}) },
		"input [2 0 3] is not [batch ... channels]":         func() { batchNorm(ones(2, 0, 3), nil, nil, options{Layout: ops.ChannelsLast}) },
		"batch norm: layout 2 is neither":                   func() { batchNorm(ones(2, 3), nil, nil, options{Layout: 2}) },
		"group norm: layout 2 is neither":                   func() { ones(2, 3).GroupNorm(1, nil, nil, ops.GroupNormOptions{Layout: 2}) },
		"input [2 3 4] and weight [3] differ":               func() { batchNorm(ones(2, 3, 4), ones(3), nil, options{Layout: ops.ChannelsLast}) },
		"input [2 3 4] and bias [4] differ":                 func() { batchNorm(ones(2, 3, 4), nil, ones(4), options{}) },
		"input [2 3] and running mean [2] differ":           func() { batchNorm(ones(2, 3), nil, nil, running(ones(2), ones(3), nil)) },
		"input [2 3] and running variance [2] differ":       func() { batchNorm(ones(2, 3), nil, nil, running(ones(3), ones(2), nil)) },
		"need both a Mean and a Variance":                   func() { batchNorm(ones(2, 3), nil, nil, running(ones(3), nil, nil)) },
		"float32[2], is not one value":                      func() { batchNorm(ones(2, 3), nil, nil, running(ones(3), ones(3), ones(2))) },
		"eps is -1":                                         func() { batchNorm(ones(2, 3), nil, nil, options{Eps: -1}) },
		"momentum is 2":                                     func() { batchNorm(ones(2, 3), nil, nil, options{Momentum: 2}) },
		"one value in each channel":                         func() { batchNorm(ones(1, 3, 1, 1), nil, nil, options{}) },
	} {
		tape = newTape(t, ops.Options{})
		call()
		assert.ErrorContains(t, tape.Err(), want)
	}
}
