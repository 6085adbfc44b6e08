package lm_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/zero"
)

var recomputeAll = pass{Training: true, RecomputeBlocks: true, RecomputeHead: true}

func TestTrainingMatchesTransformers(t *testing.T) {
	eachVariant(t, func(t *testing.T, name string) {
		v := fixture(t, name, lm.Options{})
		require.Greater(t, slices.Max(v.Norms), 1.0, "some step is clipped")
		for ranks := 1; ranks <= 2; ranks++ {
			got := v.train(t, settings{ranks: ranks})
			assert.InEpsilonSlice(t, v.Losses, got.losses, 1e-5, "%d ranks", ranks)
			assert.InEpsilonSlice(t, v.Norms, got.norms, 1e-4, "%d ranks", ranks)
		}
	})
}

func TestCompletionMatchesTransformers(t *testing.T) {
	eachVariant(t, func(t *testing.T, name string) {
		v := fixture(t, name, lm.Options{})
		model, _ := v.bind(t, zero.Config{})
		cache := lm.NewCache(len(v.Prompt)+len(v.Completion), ops.Options{})
		defer cache.Close()
		next := func(tokens ...int32) int32 {
			logits, err := v.Next(model, newTape(t, ops.Options{NoGrad: true}), cache, tokens)
			require.NoError(t, err)
			return int32(slices.Index(logits, slices.Max(logits)))
		}
		next(v.Prompt[:2]...)
		completion := []int32{next(v.Prompt[2:]...)}
		for range v.Completion[1:] {
			completion = append(completion, next(completion[len(completion)-1]))
		}
		assert.Equal(t, v.Completion, completion)
	})
}

func TestSequencesEndToEndLearnAsTheyDoOneByOne(t *testing.T) {
	eachVariant(t, func(t *testing.T, name string) {
		v := fixture(t, name, lm.Options{})
		batch := v.Batches[0]
		require.NotEqual(t, slices.Min(batch.Lengths), slices.Max(batch.Lengths))
		// The second sequence begins as the first does, labels and all, and the third only with the same tokens.
		first, second := batch.Lengths[0], batch.Lengths[0]+batch.Lengths[1]
		for i := range batch.Tokens {
			batch.Tokens[i] = int32(i)
		}
		copy(batch.Tokens[first:], batch.Tokens[:3])
		copy(batch.Labels[first:], batch.Labels[:3])
		copy(batch.Tokens[second:], batch.Tokens[:2])
		batch.Labels[first-1] = lm.NoLabel
		learn := func(passes int, compact bool, memory ops.Options) (loss float64, grads []float32) {
			_, engine := v.bind(t, zero.Config{})
			for i := range passes {
				part := share(batch, i, passes)
				part.Compact = compact
				sum, err := v.backward(t.Context(), engine, part, pass{}, memory)
				require.NoError(t, err)
				loss += sum
			}
			for _, param := range engine.Params() {
				if grad := make([]float32, param.Len()); !param.Frozen() {
					require.NoError(t, param.ReadGrad(t.Context(), grad))
					grads = append(grads, grad...)
				}
			}
			return loss, grads
		}
		wantLoss, want := learn(len(batch.Lengths), false, ops.Options{})
		for compact, rows := range map[bool]int{false: len(batch.Tokens), true: len(batch.Tokens) - 1 - 3 - 2} {
			var m meter
			loss, got := learn(1, compact, m.options())
			assert.Contains(t, m.packed, rows*v.specs[0].Shape[1], "the stream has so many rows")
			assert.InEpsilon(t, wantLoss, loss, 1e-6)
			assert.InDeltaSlice(t, want, got, 1e-6*float64(slices.Max(want)))
		}
	})
}

func newPool(t *testing.T, budget offload.Budget) *offload.Pool {
	t.Helper()
	pool, err := offload.NewPool(budget)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	return pool
}

func TestMemorySettingsKeepTheBits(t *testing.T) {
	eachVariant(t, func(t *testing.T, name string) {
		v := fixture(t, name, lm.Options{Dropout: 0.1})
		opaque := devicetest.Opaque(t)
		for _, precision := range []device.DType{device.Float32, device.BFloat16} {
			want := v.train(t, settings{steps: 2, pass: pass{Training: true}, engine: zero.Config{Precision: precision}})
			for label, s := range map[string]settings{
				"blocks":           {pass: pass{Training: true, RecomputeBlocks: true}},
				"all but products": {pass: pass{Training: true, RecomputeBlocks: true, KeepProducts: true}},
				"head":             {pass: pass{Training: true, RecomputeHead: true}},
				"chunks":           {pass: recomputeAll, engine: zero.Config{ChunkBytes: 4 << 10}},
				"opaque":           {pass: recomputeAll, engine: zero.Config{Memory: newPool(t, offload.Budget{On: opaque})}, tape: ops.Options{Device: opaque}},
			} {
				s.steps, s.engine.Precision = 2, precision
				assert.Equal(t, want, v.train(t, s), "%s in %v", label, precision)
			}
		}
	})
}

// The variants have a head of several tiles, shared keys, and frozen weights.
var gpuVariants = []string{"gpt2-tiles", "llama-gqa", "llama-lora"}

func onGPU(t *testing.T, s settings) settings {
	t.Helper()
	gpu := gputest.Device(t, 0)
	s.engine.Memory, s.tape.Device = newPool(t, offload.Budget{On: gpu}), gpu
	return s
}

func TestTrainingOnAGPUMatchesTransformers(t *testing.T) {
	for _, name := range gpuVariants {
		v := fixture(t, name, lm.Options{})
		got := v.train(t, onGPU(t, settings{steps: 3, ranks: 2}))
		assert.InEpsilonSlice(t, v.Losses[:3], got.losses, 1e-5, name)
		assert.InEpsilonSlice(t, v.Norms[:3], got.norms, 1e-4, name)
	}
}

// cuBLAS, like its stand-in, orders its sums by a product's shape, strides and alignment. So no setting may reach those.
func TestMemorySettingsKeepTheBitsOnAGPU(t *testing.T) {
	for _, name := range gpuVariants {
		v := fixture(t, name, lm.Options{Dropout: 0.1})
		for _, precision := range []device.DType{device.Float32, device.BFloat16} {
			plain := settings{steps: 2, pass: pass{Training: true}, engine: zero.Config{Precision: precision, Stage: zero.Stage1}}
			recomputing := settings{steps: 2, pass: recomputeAll, engine: zero.Config{Precision: precision, Stage: zero.Stage3, ChunkBytes: 4 << 10}}
			assert.Equal(t, v.train(t, onGPU(t, plain)), v.train(t, onGPU(t, recomputing)), "%s in %v", name, precision)
		}
	}
}

func TestHalfPrecisionTrainsNearFloat32(t *testing.T) {
	eachVariant(t, func(t *testing.T, name string) {
		v := fixture(t, name, lm.Options{})
		for _, precision := range []device.DType{device.BFloat16, device.Float16} {
			got := v.train(t, settings{engine: zero.Config{Precision: precision}})
			assert.InEpsilonSlice(t, v.Losses, got.losses, 0.01, "%v", precision)
			assert.Greater(t, max(got.norms[0]/v.Norms[0], v.Norms[0]/got.norms[0]), 1+1e-6, "%v was used", precision)
		}
	})
}

func TestDropout(t *testing.T) {
	for _, name := range []string{"gpt2", "llama", "llama-lora"} {
		plain, dropping := fixture(t, name, lm.Options{}), fixture(t, name, lm.Options{Dropout: 0.3})
		batch := plain.Batches[0]
		off, on := plain.meanLoss(t, batch, pass{Training: true}), dropping.meanLoss(t, batch, pass{Training: true})
		assert.Equal(t, off, dropping.meanLoss(t, batch, pass{}), "evaluation has none")
		assert.NotEqual(t, off, on)
		assert.Equal(t, on, dropping.meanLoss(t, batch, pass{Training: true}))
		assert.NotEqual(t, on, dropping.meanLoss(t, batch, pass{Training: true, Seed: 1}))
	}
}

func TestARankWithNoLabelsAddsNothing(t *testing.T) {
	for _, name := range []string{"gpt2", "llama-gqa", "llama-lora"} {
		v := fixture(t, name, lm.Options{})
		batch := v.Batches[0]
		for i := range len(batch.Labels) / 2 {
			batch.Labels[i] = lm.NoLabel
		}
		want, got := v.train(t, settings{steps: 1}), v.train(t, settings{steps: 1, ranks: 2, pass: recomputeAll})
		assert.InEpsilonSlice(t, want.losses, got.losses, 1e-6)
		assert.InEpsilonSlice(t, want.norms, got.norms, 1e-6)
	}
}

func TestBadBatchesAreErrors(t *testing.T) {
	long := make([]int32, 65)
	for _, name := range []string{"gpt2", "llama-gqa", "llama-lora"} {
		v := fixture(t, name, lm.Options{})
		model, _ := v.bind(t, zero.Config{})
		for want, batch := range map[string]lm.Batch{
			"0 tokens are not sequences":                    {},
			"2 tokens and 1 labels":                         {Lengths: []int{2}, Tokens: []int32{1, 2}, Labels: []int32{1}},
			"not sequences of the lengths [2 2]":            {Lengths: []int{2, 2}, Tokens: []int32{1, 2}, Labels: []int32{1, 2}},
			"65 tokens, and the model has positions for 64": {Lengths: []int{65}, Tokens: long, Labels: long},
			"301": {Lengths: []int{1}, Tokens: []int32{301}, Labels: []int32{1}},
			"302": {Lengths: []int{1}, Tokens: []int32{1}, Labels: []int32{302}},
			"-2":  {Lengths: []int{1}, Tokens: []int32{1}, Labels: []int32{-2}},
		} {
			_, err := v.loss(model, newTape(t, ops.Options{}), batch, recomputeAll).Item()
			assert.ErrorContains(t, err, want)
		}
		for _, tokens := range [][]int32{nil, long, {300}} {
			_, err := v.Next(model, newTape(t, ops.Options{}), lm.NewCache(99, ops.Options{}), tokens)
			assert.Error(t, err)
		}
	}
}

func TestLayerGivesTheHeadsInput(t *testing.T) {
	v := fixture(t, "llama", lm.Options{})
	model, _ := v.bind(t, zero.Config{})
	tape := newTape(t, ops.Options{})
	states := model.Forward(tape.Tensor(device.Ints(v.Prompt), 1, len(v.Prompt)))
	best, err := states.Linear(model.Weight(tape, "lm_head.weight"), nil).ArgMax().Ints()
	require.NoError(t, err)
	assert.Equal(t, v.Completion[0], best[len(v.Prompt)-1])
}
