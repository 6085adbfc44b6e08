package zero_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// lend returns the spec of a parameter whose weights the test keeps.
func (r *rank) lend(name string, dtype device.DType, values ...float32) zero.Spec {
	on := r.pool.Device()
	storage := got(on.Alloc(dtype, len(values)))
	r.t.Cleanup(func() { on.Free(storage) })
	must(storage.WriteFloats(values))
	return zero.Spec{Name: name, Shape: []int{len(values)}, Storage: storage}
}

func stored(spec zero.Spec) []float32 {
	values := make([]float32, spec.Storage.Len())
	must(spec.Storage.ReadFloats(values))
	return values
}

func TestAStepLeavesTheWeightsInTheCallersStorage(t *testing.T) {
	everywhere(t, func(r *rank) {
		const n = 3000 // across chunks and shards
		w, other := r.lend("w", device.Float32, filled(n, 5)...), r.lend("other", device.Float32, 7, 8)
		r.start(zero.Config{}, w, other)
		r.backward(filled(n, 1)...)
		r.step()
		assert.Equal(r.t, filled(n, 4), stored(w))

		must(w.Storage.WriteFloats(filled(n, 10)))
		r.backward(filled(n, 2)...)
		r.step()
		assert.Equal(r.t, filled(n, 8), stored(w))
		assert.Equal(r.t, []float32{7, 8}, stored(other))
		assert.Zero(r.t, got(zero.Measure([]zero.Spec{w}, r.configure(zero.Config{}), r.ranks)).Weights)
	})
}

func TestTheMasterFollowsOnlyTheWeightsThatTheCallerChanged(t *testing.T) {
	const fine = 1.0 / 1024 // which bfloat16 loses beside 1
	withFolder(t, func(r *rank, dir string) {
		w := r.lend("w", device.BFloat16, 1, 1)
		edit := func(value float32) { must(w.Storage.Slice(1, 2).WriteFloats([]float32{value})) }
		r.start(zero.Config{}, w)
		r.backward(-fine, -fine)
		r.step()
		edit(5)
		assert.Equal(r.t, []float32{1 + fine, 5}, r.master(r.w()))

		edit(3)
		r.backward(-fine, 1)
		r.step()
		assert.Equal(r.t, []float32{1, 2}, stored(w))

		edit(6)
		r.save(dir)
		edit(7)
		r.load(dir)
		assert.Equal(r.t, []float32{1, 6}, stored(w))
		assert.Equal(r.t, []float32{1 + 2*fine, 6}, r.master(r.w()))
	})
}

func TestRanksWhoseStorageDiffersAreRefusedAndKeepIt(t *testing.T) {
	require.NoError(t, setup{2, zero.Stage2, "memory"}.run(t, func(r *rank) {
		own := []float32{1, float32(r.id())}
		w := r.lend("w", device.Float32, own...)
		_, err := zero.New(r.ctx, r.group, []zero.Spec{w}, r.configure(zero.Config{}))
		require.ErrorContains(t, err, "rank 0 has weights of checksum")
		assert.Equal(t, own, stored(w))

		must(w.Storage.WriteFloats([]float32{1, 1}))
		r.start(zero.Config{}, w)
		r.backward(1, 1)
		must(w.Storage.WriteFloats(own))
		_, err = r.Step(r.ctx)
		require.ErrorContains(t, err, "rank 0 has weights of checksum")
		assert.Equal(t, own, stored(w))
	}))
}

func TestStorageThatDoesNotSuitItsParameterIsRefused(t *testing.T) {
	two := device.Floats(make([]float32, 2))
	for want, spec := range map[string]zero.Spec{
		"Storage is 2 of float32, but must be 3 of float32":  {Shape: []int{3}, Storage: two},
		"Storage is 2 of float32, but must be 2 of bfloat16": {Shape: []int{2}, Storage: two, Precision: device.BFloat16},
		"must be Dense, in a parameter with Storage":         {Shape: []int{2}, Storage: two, Kind: zero.Sparse},
		"Precision is int32":                                 {Shape: []int{2}, Storage: two.As(device.Int32)},
	} {
		spec.Name = "w"
		_, err := zero.Measure([]zero.Spec{spec}, zero.Config{Rule: optim.NewSGD(1)}, 1)
		assert.ErrorContains(t, err, want)
	}
	require.NoError(t, setup{1, zero.Stage1, "opaque"}.run(t, func(r *rank) {
		_, err := zero.New(r.ctx, r.group, []zero.Spec{{Name: "w", Shape: []int{2}, Storage: two}}, r.configure(zero.Config{}))
		assert.ErrorContains(t, err, "Storage is on cpu")
	}))
}
