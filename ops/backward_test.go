package ops_test

import (
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

// network runs a small classifier on images [batch, 2, 6, 6], freeing each activation as a layer library would.
// At batch 2 the lengths of its weights and images differ from all others, so an allocation tells what it is for.
func network(k *keeper, dtype device.DType, images *ops.Tensor, frozen ...string) (loss *ops.Tensor) {
	weight := func(name string, shape ...int) *ops.Tensor {
		w := k.weight(name, dtype, noise(len(name), shape...))
		w.Frozen = slices.Contains(frozen, name)
		return images.Tape().Weight(w)
	}
	x := images.Conv2d(weight("conv.weight", 10, 2, 3, 3), weight("conv.bias", 10), ops.ConvOptions{Padding: 1})
	then := func(y *ops.Tensor) { x.Free(); x = y }
	then(x.GroupNorm(2, weight("norm.weight", 10), weight("norm.bias", 10), ops.GroupNormOptions{}))
	then(x.ReLU())
	then(x.MaxPool2d(ops.Window{Size: 3}))
	then(x.Flatten())
	then(x.Linear(weight("fc.weight", 7, 40), weight("fc.bias", 7)))
	then(x.CrossEntropy(make([]int32, images.Len()/(2*6*6))))
	then(x.Mean())
	return x
}

var (
	images      = noise(1, 2, 2, 6, 6)
	weightNames = []string{"fc.bias", "fc.weight", "norm.bias", "norm.weight", "conv.bias", "conv.weight"}
)

const imagesLen, convLen, channels, fcLen, classes = 144, 180, 10, 280, 7

// Cross-entropy reduces each sample to three numbers on the way to its loss.
const digestsLen = 2 * 3

func TestInputOnlyBackwardComputesNoWeightGradient(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		for _, dtype := range floatTypes {
			m, k := &meter{on: on}, newKeeper(t, on)
			x := images.on(newTape(t, m.options())).Watch()
			loss := network(k, dtype, x)

			m.lens = nil
			alone := backward(t, loss, ops.BackwardOptions{Inputs: tensors{x}, Retain: true})
			for _, n := range []int{convLen, channels, fcLen, classes} {
				assert.NotContains(t, m.lens, n)
			}

			full := backward(t, loss, ops.BackwardOptions{Inputs: tensors{x}, Sinks: k.sinks})
			assert.Subset(t, m.lens, []int{convLen, channels, fcLen, classes})
			assert.Equal(t, weightNames, k.arrivals, "gradients arrive in the reverse of the order of use")
			assert.Equal(t, floats(t, alone[0]), floats(t, full[0]))
			assert.Equal(t, 2, k.mostHeld)
		}
	})
}

func TestNoGradientIsComputedForWhatIsFrozen(t *testing.T) {
	run := func(frozen ...string) (*meter, *keeper) {
		m, k := &meter{}, newKeeper(t, device.CPU())
		loss := network(k, device.Float32, images.on(newTape(t, m.options())), frozen...)
		m.lens, k.leases = nil, nil
		backward(t, loss, ops.BackwardOptions{Sinks: k.sinks})
		return m, k
	}
	all, want := run()
	assert.NotContains(t, all.lens, imagesLen, "nobody asked for the images' gradient")
	assert.Equal(t, []string{"fc.weight", "norm.weight"}, want.leases)

	for i, name := range weightNames {
		m, k := run(name)
		assert.Equal(t, slices.Delete(slices.Clone(weightNames), i, i+1), k.arrivals)
		assert.Len(t, m.lens, len(all.lens)-1)
		for other, grad := range k.grads {
			assert.Equal(t, want.grads[other], grad, "%s with %s frozen", other, name)
		}
	}

	m, k := run("conv.weight", "conv.bias", "norm.weight", "norm.bias")
	assert.Equal(t, []int{1, 2, digestsLen, 2 * classes, classes, fcLen}, m.lens, "backward stops at the head")
	assert.Empty(t, k.leases)
}

func TestSinksChooseTheWeights(t *testing.T) {
	m, k := &meter{}, newKeeper(t, device.CPU())
	loss := network(k, device.Float32, images.on(newTape(t, m.options())))
	m.lens = nil
	backward(t, loss, ops.BackwardOptions{Sinks: func(w ops.Weight) ops.Sink {
		if w.Name != "conv.weight" {
			return nil
		}
		return k.sinks(w)
	}})
	assert.Equal(t, []string{"conv.weight"}, k.arrivals)
	assert.NotContains(t, m.lens, fcLen)
}

func TestATiedWeightGetsAGradientForEachUse(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		tape, k := newTape(t, ops.Options{Device: on}), newKeeper(t, on)
		w := tape.Weight(k.weight("w", device.Float32, array{[]int{1, 1}, []float32{3}}))
		y := vector(2).on(tape).Linear(w, nil).Linear(w, nil)
		grads := backward(t, y, ops.BackwardOptions{Inputs: tensors{w}, Sinks: k.sinks})
		assert.Equal(t, []string{"w", "w"}, k.arrivals)
		assert.Equal(t, []float32{12}, k.grads["w"])
		assert.Equal(t, []float32{12}, floats(t, grads[0]))
	})
}

func TestGradientsAddUpOverBranches(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		x := vector(1, 2).on(newTape(t, ops.Options{Device: on})).Watch()
		view := x.Reshape(2)
		x.Scale(100) // a branch that the loss does not depend on
		loss := view.Mul(view).Add(x).Add(x.Detach()).Sum()
		grads := backward(t, loss, inputs(x, view, x, loss))
		assert.Equal(t, []float32{3, 5}, floats(t, grads[0]))
		assert.Equal(t, []float32{2, 4}, floats(t, grads[1]))
		grads[0].Free()
		assert.Equal(t, []float32{3, 5}, floats(t, grads[2]))
		assert.Equal(t, []float32{1}, floats(t, grads[3]))
	})
}

func TestNoGradientIsOverwrittenWhileItIsStillWanted(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		tape := newTape(t, ops.Options{Device: on})
		x, y, dz := vector(1, -2).on(tape).Watch(), vector(3, 4).on(tape).Watch(), vector(1, 10).on(tape)
		gated := x.ReLU()
		// The sum hands one gradient to both its terms, the product has two rules, and gated's gradient is asked for.
		z := gated.Scale(2).Add(x.Mul(y).Scale(3)).Scale(5)
		grads := backward(t, z, ops.BackwardOptions{Inputs: tensors{x, y, gated}, Grad: dz})
		assert.Equal(t, []float32{55, 600}, floats(t, grads[0]))
		assert.Equal(t, []float32{15, -300}, floats(t, grads[1]))
		assert.Equal(t, []float32{10, 100}, floats(t, grads[2]))
		assert.Equal(t, []float32{1, 10}, floats(t, dz))
	})
}

func TestARetainedGraphRunsAgain(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		tape, k := newTape(t, ops.Options{Device: on}), newKeeper(t, on)
		x := vector(1, 2).on(tape).Watch()
		y, dy := x.Mul(x).Shift(1), vector(1, 10).on(tape)
		first := backward(t, y, ops.BackwardOptions{Inputs: tensors{x}, Grad: dy, Retain: true})
		second := backward(t, y, ops.BackwardOptions{Inputs: tensors{x}, Grad: tape.Weight(k.weight("dy", device.Float16, vector(-1, 0)))})
		assert.Equal(t, []float32{2, 40}, floats(t, first[0]))
		assert.Equal(t, []float32{-2, 0}, floats(t, second[0]))
		assert.Equal(t, []float32{1, 10}, floats(t, dy))

		_, err := y.Backward(ops.BackwardOptions{Inputs: tensors{x}, Grad: dy})
		assert.EqualError(t, err, "backward: an earlier backward freed the graph at mul: set Retain there to run it again")
	})
}

func TestBackwardCanGoInStages(t *testing.T) {
	x := vector(1, 2).on(newTape(t, ops.Options{})).Watch()
	hidden := x.Mul(x)
	dhidden := backward(t, hidden.Mul(hidden).Sum(), inputs(hidden))[0]
	assert.Equal(t, []float32{4, 32}, floats(t, backward(t, hidden, ops.BackwardOptions{Inputs: tensors{x}, Grad: dhidden})[0]))
}

func TestAnEmptyBatchGivesZeroGradients(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		for _, dtype := range floatTypes {
			k := newKeeper(t, on)
			x := noise(0, 0, 2, 6, 6).on(newTape(t, ops.Options{Device: on})).Watch()
			loss := network(k, dtype, x)
			assert.True(t, math.IsNaN(float64(floats(t, loss)[0])), "the mean of nothing")
			assert.Empty(t, floats(t, backward(t, loss, ops.BackwardOptions{Inputs: tensors{x}, Sinks: k.sinks})[0]))
			require.Equal(t, weightNames, k.arrivals)
			for name, grad := range k.grads {
				assert.Equal(t, make([]float32, len(grad)), grad, name)
			}
		}
	})
}

func TestThreadsDoNotChangeTheBits(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	run := func(threads int, dtype device.DType) map[string][]float32 {
		runtime.GOMAXPROCS(threads)
		k := newKeeper(t, device.CPU())
		x := noise(2, 500, 2, 6, 6).on(newTape(t, ops.Options{})).Watch()
		loss := network(k, dtype, x)
		k.grads["images"] = floats(t, backward(t, loss, ops.BackwardOptions{Inputs: tensors{x}, Sinks: k.sinks})[0])
		k.grads["loss"] = floats(t, loss)
		return k.grads
	}
	for _, dtype := range floatTypes {
		assert.Equal(t, run(1, dtype), run(5, dtype))
	}
}

// Kernels cut a large batch into runs. Each sample must come out as it does alone.
func TestALargeBatchEqualsItsSamples(t *testing.T) {
	const batch, sampleLen = 70, 3 * 20 * 20
	all := noise(3, batch, 3, 20, 20)
	for _, dtype := range floatTypes {
		tape := newTape(t, ops.Options{})
		run := func(a array, labels []int32) (losses, grad []float32, best []int32) {
			x := a.on(tape).Cast(dtype).Watch()
			logits := x.ReLU().AvgPool2d(ops.Window{Size: 3, Stride: 1, Padding: 1}).MaxPool2d(ops.Window{Size: 2, Stride: 1}).Flatten()
			loss := logits.CrossEntropy(labels)
			best, err := logits.ArgMax().Ints()
			require.NoError(t, err)
			return floats(t, loss), floats(t, backward(t, loss.Sum().Add(x.GlobalAvgPool2d(ops.ChannelsFirst).Sum()), inputs(x))[0]), best
		}
		labels := make([]int32, batch)
		for i := range labels {
			labels[i] = int32(i)
		}
		losses, grads, bests := run(all, labels)
		for _, i := range []int{0, 33, batch - 1} {
			loss, grad, best := run(array{[]int{1, 3, 20, 20}, all.Values[i*sampleLen:][:sampleLen]}, labels[i:i+1])
			assert.Equal(t, loss, losses[i:i+1])
			assert.Equal(t, grad, grads[i*sampleLen:][:sampleLen])
			assert.Equal(t, best, bests[i:i+1])
		}
	}
}
