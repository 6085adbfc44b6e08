package zero_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/zero"
)

func TestWeightsThatArePerturbedAndRestoredKeepTheirMaster(t *testing.T) {
	const fine = 1.0 / 1024 // which bfloat16 loses beside 1
	for name, kind := range map[string]zero.Kind{"dense": zero.Dense, "sparse": zero.Sparse} {
		t.Run(name, func(t *testing.T) {
			withFolder(t, func(r *rank, dir string) {
				w := vector("w", 1, 1, 0) // a row for each rank
				w.Kind, w.Precision = kind, device.BFloat16
				r.start(zero.Config{}, w)
				r.backward(-fine, -fine, 0)
				r.step()

				backup := make([]float32, 3)
				must(r.w().ReadWeights(r.ctx, backup))
				must(r.w().WriteWeights(r.ctx, []float32{1, 5, 0}))
				r.expect(1, 5, 0)
				assert.Equal(r.t, []float32{1 + fine, 5, 0}, r.master(r.w()))
				r.save(dir)
				must(r.w().WriteWeights(r.ctx, backup))
				must(r.w().Rows(0, 1).WriteWeights(r.ctx, []float32{3}))
				r.backward(-fine, -fine, 0)
				r.step()
				assert.Equal(r.t, []float32{3 + fine, 1 + 2*fine, 0}, r.master(r.w()))

				r.load(dir)
				assert.Equal(r.t, []float32{1 + fine, 5, 0}, r.master(r.w()))
			})
		})
	}
}

func TestACheckpointHoldsTheCallersTensors(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		tensors := func(name string, values device.Buffer) []zero.Tensor {
			return []zero.Tensor{{Name: name, Shape: []int{values.Len()}, Values: values}, {Name: "empty", Shape: []int{0}}}
		}
		r.start(zero.Config{})
		saved := typed([]float32{3, float32(4 + r.id())}, device.BFloat16)
		require.ErrorContains(r.t, r.SaveWith(r.ctx, dir, zero.Extra{Tensors: tensors("w", saved)}), `name is "w", but must be unique`)
		must(r.SaveWith(r.ctx, dir, zero.Extra{Tensors: tensors("base", saved)}))

		require.ErrorContains(r.t, r.Load(r.ctx, dir), `the model lacks its 2 parameters, such as ["base" "empty"]`)
		_, err := r.LoadWith(r.ctx, dir, zero.LoadOptions{Tensors: tensors("base", device.Floats(make([]float32, 3)))})
		require.ErrorContains(r.t, err, `its "base" has shape [2]`)
		loaded := make([]float32, 2)
		got(r.LoadWith(r.ctx, dir, zero.LoadOptions{Tensors: tensors("base", device.Floats(loaded))}))
		assert.Equal(r.t, []float32{3, 4}, loaded)
	})
}
