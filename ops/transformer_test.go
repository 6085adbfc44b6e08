package ops_test

import (
	"fmt"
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

// transformer returns each token's loss from a model that has every operator of a transformer.
func transformer(tape *ops.Tape, k *keeper, dtype device.DType, batch, seq int, recompute bool) *ops.Tensor {
	const heads, dim, width, tile = 2, 8, 16, 300
	weight := func(name string, shape ...int) *ops.Tensor {
		return tape.Weight(k.weight(name, dtype, noise(len(name), shape...)))
	}
	options := ops.AttentionOptions{Causal: true, Dropout: 0.25, Seed: 3}
	body := func() *ops.Tensor {
		x := noise(0, batch, seq, width).on(tape).Cast(dtype)
		then := func(y *ops.Tensor) { x.Free(); x = y }
		then(x.LayerNorm(weight("scale", width), weight("bias", width), 1e-5))
		then(x.Linear(weight("qkv", 3*width, width), nil))
		then(x.Reshape(batch, seq, 3, heads, dim))
		then(x.PackedAttention(options))
		then(x.GELUTanh())
		then(rotary(x, 1, 0.1, 0.01, 0.001))
		then(x.Attention(x, x, options))
		then(x.GELU())
		then(x.SwiGLU(x))
		then(x.Reshape(batch*seq, width))
		then(x.RMSNorm(weight("final scale", width), 1e-6))
		return x
	}
	wrap := direct
	if recompute {
		wrap = tape.Recompute
	}
	tiles := tensors{weight("head", tile, width), weight("no rows", 0, width), weight("last tile", 7, width)}
	labels := make([]int32, batch*seq)
	for i := range labels {
		labels[i] = int32(i * 17 % (tile + 7))
	}
	defer clear(labels)
	return wrap(body).LinearCrossEntropy(tiles, labels, ops.HeadOptions{Recompute: recompute})
}

func TestATransformersBitsDependOnNeitherDeviceThreadsNorRecomputing(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, dtype := range floatTypes {
		run := func(on device.Device, threads int, recompute bool) map[string][]float32 {
			runtime.GOMAXPROCS(threads)
			k := newKeeper(t, on)
			losses := transformer(newTape(t, ops.Options{Device: on}), k, dtype, 3, 310, recompute)
			backward(t, losses.Mean(), ops.BackwardOptions{Sinks: k.sinks})
			k.grads["losses"] = floats(t, losses)
			return k.grads
		}
		want := run(device.CPU(), 1, false)
		require.Positive(t, slices.Max(want["bias"]))
		assert.Equal(t, want, run(device.CPU(), 5, false))
		assert.Equal(t, want, run(devicetest.Opaque(t), 2, true))
	}
}

func TestATransformerTakesNoTokens(t *testing.T) {
	for _, shape := range [][2]int{{0, 5}, {5, 0}} {
		on := devicetest.Opaque(t)
		k := newKeeper(t, on)
		losses := transformer(newTape(t, ops.Options{Device: on}), k, device.BFloat16, shape[0], shape[1], true)
		backward(t, losses.Sum(), ops.BackwardOptions{Sinks: k.sinks})
		assert.Equal(t, []int{0}, losses.Shape())
		assert.Len(t, k.grads, 7)
		for name, grad := range k.grads {
			assert.Equal(t, make([]float32, len(grad)), grad, name)
		}
	}
}

func TestAttentionsDropoutFollowsItsSeed(t *testing.T) {
	qkv := noise(1, 1, 20, 3, 2, 4).on(newTape(t, ops.Options{}))
	run := func(dropout float32, seed uint64) []float32 {
		return floats(t, qkv.PackedAttention(ops.AttentionOptions{Dropout: dropout, Seed: seed}))
	}
	assert.Equal(t, run(0.5, 1), run(0.5, 1))
	assert.NotEqual(t, run(0.5, 1), run(0.5, 2))
	assert.Equal(t, run(0, 1), run(0, 2))
}

func TestAHeadThatRecomputesHoldsOneTileAtATime(t *testing.T) {
	const samples, width, rows, count = 40, 4, 500, 8
	const logits = 4 * samples * rows
	peak := func(options ops.HeadOptions) int {
		m, k := &meter{}, newKeeper(t, device.CPU())
		tape := newTape(t, m.options())
		var tiles tensors
		for i := range count {
			tiles = append(tiles, tape.Weight(k.weight(fmt.Sprint(i), device.Float32, noise(i, rows, width))))
		}
		x := noise(count, samples, width).on(tape).Watch()
		loss := x.LinearCrossEntropy(tiles, make([]int32, samples), options).Sum()
		backward(t, loss, ops.BackwardOptions{Inputs: tensors{x}, Sinks: k.sinks})
		assert.Equal(t, 1, k.mostHeld)
		return m.peak
	}
	assert.Equal(t, count+1, peak(ops.HeadOptions{})/logits)
	assert.Equal(t, 2, peak(ops.HeadOptions{Recompute: true})/logits, "one tile's logits, and their gradient")
}

// The label's tile gives x a gradient of 1, and each of 512 others a little under 1/512: less than bfloat16
// can add to their sum once that reaches a half.
func TestAHeadSumsItsTilesGradientsInFloat32(t *testing.T) {
	tape := newTape(t, ops.Options{})
	tiles := append(slices.Repeat(tensors{tape.Full(device.BFloat16, 1, 1, 1)}, 512), tape.Full(device.BFloat16, -1, 1, 1))
	x := tape.Full(device.BFloat16, 0, 1, 1).Watch()
	grad := backward(t, x.LinearCrossEntropy(tiles, []int32{512}, ops.HeadOptions{}), inputs(x))[0]
	assert.InDeltaSlice(t, []float32{2 * 512.0 / 513}, floats(t, grad), 0x1p-7)
}

func TestAHeadOfExtremeLogits(t *testing.T) {
	tape := newTape(t, ops.Options{})
	tile := func(logits ...float32) *ops.Tensor { return array{[]int{len(logits), 1}, logits}.on(tape).Watch() }
	tiles, slight := tensors{tile(-inf, -inf), tile(-1000), tile(970, 1000)}, float32(math.Exp(-30))
	losses := tape.Full(device.Float32, 1, 2, 1).LinearCrossEntropy(tiles, []int32{2, 4}, ops.HeadOptions{})
	assert.InEpsilonSlice(t, []float32{2000, slight}, floats(t, losses), 1e-6)

	grads := backward(t, losses, ops.BackwardOptions{Inputs: tiles, Grad: vector(0, 1).on(tape)})
	assert.Equal(t, []float32{0, 0}, floats(t, grads[0]))
	assert.InEpsilonSlice(t, []float32{slight, -slight}, floats(t, grads[2]), 1e-6, "a sure sample still has its gradient")
}

func TestATransformersMistakesAreNamed(t *testing.T) {
	var tape *ops.Tape
	ones := func(shape ...int) *ops.Tensor { return tape.Full(device.Float32, 1, shape...) }
	attend := func(q, kv *ops.Tensor, options ops.AttentionOptions) { q.Attention(kv, kv, options) }
	head := func(label int32, tiles ...*ops.Tensor) {
		ones(1, 3).LinearCrossEntropy(tiles, []int32{label}, ops.HeadOptions{Recompute: true})
	}
	for want, mistake := range map[string]func(){
		"layer norm: input [] is not":             func() { ones().LayerNorm(nil, nil, 0) },
		"layer norm: input [2 0] is not":          func() { ones(2, 0).LayerNorm(nil, nil, 0) },
		"layer norm: input [2 3] and bias [2]":    func() { ones(2, 3).LayerNorm(nil, ones(2), 0) },
		"rms norm: input [2 3] and weight [2]":    func() { ones(2, 3).RMSNorm(ones(2), 0) },
		"rms norm: eps is -1":                     func() { ones(3).RMSNorm(nil, -1) },
		"swiglu: shapes [2] and [3] differ":       func() { ones(2).SwiGLU(ones(3)) },
		"rotary: input [1 1 1 3] and angles":      func() { rotary(ones(1, 1, 1, 3), 1) },
		"a sequence of 0 positions":               func() { attend(ones(1, 2, 1, 1), ones(1, 2, 1, 1), ops.AttentionOptions{Lengths: []int{2, 0}}) },
		"with the 3 positions of its Lengths":     func() { attend(ones(1, 2, 1, 1), ones(1, 2, 1, 1), ops.AttentionOptions{Lengths: []int{2, 1}}) },
		"Past is 1, and must be":                  func() { attend(ones(1, 1, 1, 1), ones(1, 2, 1, 1), ops.AttentionOptions{Past: 1}) },
		"attention: a tensor is nil":              func() { attend(ones(1, 1, 1, 1), nil, causal) },
		"queries [1 2 1 4], keys [1 3 1 4]":       func() { attend(ones(1, 2, 1, 4), ones(1, 3, 1, 4), causal) },
		"keys [1 1 1 4] and values [1 1 1 2]":     func() { ones(1, 1, 1, 4).Attention(ones(1, 1, 1, 4), ones(1, 1, 1, 2), causal) },
		"[1 1 3 4] do not make equal groups":      func() { attend(ones(1, 1, 3, 4), ones(1, 1, 2, 4), causal) },
		"input [1 1 1 0] has no values":           func() { attend(ones(1, 1, 1, 0), ones(1, 1, 1, 0), causal) },
		"attention: the scale is NaN":             func() { attend(ones(1, 1, 1, 1), ones(1, 1, 1, 1), ops.AttentionOptions{Scale: nan}) },
		"attention: dropout is 1":                 func() { attend(ones(1, 1, 1, 1), ones(1, 1, 1, 1), ops.AttentionOptions{Dropout: 1}) },
		"packed attention: input [1 1 2 1 1]":     func() { ones(1, 1, 2, 1, 1).PackedAttention(causal) },
		"input [2 3] and labels [0]":              func() { ones(2, 3).LinearCrossEntropy(nil, nil, ops.HeadOptions{}) },
		"the weight has no tiles":                 func() { head(0) },
		"input [1 3] and tile 1, [2 4]":           func() { head(0, ones(2, 3), ones(2, 4)) },
		"has label 4, but the classes are 0 to 3": func() { head(4, ones(2, 3), ones(2, 3)) },
	} {
		tape = newTape(t, ops.Options{Device: devicetest.Opaque(t)})
		mistake()
		assert.ErrorContains(t, tape.Err(), want)
	}
}

// rotary counts the positions of each sequence from 0.
func rotary(x *ops.Tensor, frequencies ...float32) *ops.Tensor {
	var positions []int32
	for shape, i := x.Shape(), 0; len(shape) == 4 && i < shape[0]*shape[1]; i++ {
		positions = append(positions, int32(i%shape[1]))
	}
	angles := x.Tape().RotaryAngles(frequencies, positions)
	defer angles.Free()
	return x.Rotary(angles)
}
