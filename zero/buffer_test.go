package zero_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func TestABufferIsEachRanksOwnUntilAStep(t *testing.T) {
	const n, fine = 3000, 1 + 1.0/4096 // several chunks, of a value that bfloat16 lacks
	everywhere(t, func(r *rank) {
		spec := vector("mean", filled(n, 7)...)
		spec.Kind = zero.Buffer
		r.start(zero.Config{Rule: optim.NewAdamW(1), Precision: device.BFloat16}, vector("w", 0, 0), spec)
		mean := r.Param("mean")
		assert.True(r.t, mean.Frozen())
		assert.Equal(r.t, filled(n, 7), r.read(mean))

		mine := filled(n, fine+float32(r.id()))
		require.NoError(r.t, r.Backward(r.ctx, func(*zero.Pass) error { return mean.SetBuffer(r.ctx, device.Floats(mine)) }))
		r.spill()
		assert.Equal(r.t, mine, r.read(mean))
		r.step()
		assert.Equal(r.t, filled(n, fine), r.master(mean))

		require.NoError(r.t, mean.Rows(1, 2).WriteMaster(r.ctx, []float32{5}))
		assert.Equal(r.t, []float32{fine, 5, fine}, r.read(mean.Rows(0, 3)))
		assert.ErrorContains(r.t, r.w().SetBuffer(r.ctx, device.Floats([]float32{1, 2})), `"w" is not a buffer`)
		assert.ErrorContains(r.t, mean.SetBuffer(r.ctx, device.Floats([]float32{1})), "has 1 elements")
	})
}
