package zero_test

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/zero"
)

// savesAndLoads checks that a checkpoint can be made, and holds some weights.
func (r *rank) savesAndLoads(root string, want ...float32) {
	dir := filepath.Join(root, fmt.Sprint(r.ranks, r.stage, r.tier))
	require.NoError(r.t, r.Save(r.ctx, dir))
	r.setMaster(7, 7)
	require.NoError(r.t, r.Load(r.ctx, dir))
	r.expect(want...)
}

func TestSavesAfterACancellationBetweenCalls(t *testing.T) {
	root := t.TempDir()
	everywhere(t, func(r *rank) {
		r.start(zero.Config{})
		r.backward(1, 2)
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		_, err := r.Step(ctx)
		assert.ErrorIs(r.t, err, context.Canceled)
		r.step()

		_, err = r.w().Acquire(ctx)
		assert.ErrorIs(r.t, err, context.Canceled)
		assert.ErrorIs(r.t, r.Backward(ctx, nil), context.Canceled)
		assert.ErrorIs(r.t, r.group.Sum(ctx, nil), context.Canceled)
		assert.ErrorIs(r.t, r.Save(ctx, root), context.Canceled)
		assert.ErrorIs(r.t, r.Load(ctx, root), context.Canceled)
		r.savesAndLoads(root, -1, -2)
	})
}

func TestLoneRankSavesAfterACancellationInAPass(t *testing.T) {
	root := t.TempDir()
	onRanks(t, 1, func(r *rank) {
		r.start(zero.Config{})
		r.backward(1, 2)
		r.step()
		ctx, cancel := context.WithCancel(r.ctx)
		assert.ErrorIs(r.t, r.Backward(ctx, func(pass *zero.Pass) error {
			defer cancel()
			return pass.Add(r.w(), device.Floats([]float32{5, 5}))
		}), context.Canceled)
		assert.ErrorContains(r.t, r.stepError(), "call ZeroGrad first")
		r.ZeroGrad()
		r.savesAndLoads(root, -1, -2)
	})
}
