package zero_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func TestALongPickOfASmallTableTravelsInOnePiece(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.start(zero.Config{}, table(2, 1))
		rows := slices.Repeat([]int{1, 0}, 500)
		assert.Len(r.t, r.w().Pick(rows).Slabs(), 1)
		r.addRows(rows, filled(len(rows), 1)...)
		r.step()
		r.expect(-500, -499)
	})
}

func TestASparseStepMovesOnlyTheChunksThatItTouches(t *testing.T) {
	require.NoError(t, setup{1, zero.Stage3, "disk"}.run(t, func(r *rank) {
		const rows, width = 4096, 256 // 16 times the budget, before the optimizer's state
		r.start(zero.Config{Rule: optim.NewAdam(1)}, table(rows, width))
		require.Positive(t, r.pool.Stats().Disk.In)
		before := r.pool.Stats().Disk.Out
		require.NoError(t, r.Backward(r.ctx, func(pass *zero.Pass) error {
			return pass.Add(r.w().Pick([]int{7, 3000}), device.Floats(filled(2*width, 1)))
		}))
		_, err := r.Step(r.ctx)
		require.NoError(t, err)
		require.NoError(t, r.Wait(r.ctx))
		assert.Less(t, r.pool.Stats().Disk.Out-before, int64(rows*width*4/100), "two chunks, and what the pool reads ahead")
		assert.InDelta(t, 6, r.read(r.w().Rows(7, 8))[0], 1e-6)
	}))
}
