package zero_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func layers(count, size int) []zero.Spec {
	specs := make([]zero.Spec, count)
	for i := range specs {
		specs[i] = zero.Spec{Name: fmt.Sprint("layer", i), Shape: []int{size}}
	}
	return specs
}

// train takes steps on ranks that share a pool, holding the two leases and the loan that a budget always has room for.
func train(t *testing.T, budget offload.Budget, ranks, steps int, specs []zero.Spec, cfg zero.Config) (offload.Stats, error) {
	budget.On = devicetest.CPU(t)
	pool, err := offload.NewPool(budget)
	require.NoError(t, err)
	defer func() { require.NoError(t, pool.Close()) }()
	cfg.Rule, cfg.Memory = optim.NewAdamW(0.1), pool
	err = comm.Run(deadline(t), ranks, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, specs, cfg)
		if err != nil {
			return err
		}
		defer engine.Abort()
		params := engine.Params()
		for range steps {
			require.NoError(t, engine.Backward(ctx, func(pass *zero.Pass) error {
				for i, p := range params {
					first, err := p.Acquire(ctx)
					require.NoError(t, err)
					second, err := params[(i+1)%len(params)].Acquire(ctx)
					require.NoError(t, err)
					loan, err := pass.Borrow(p)
					require.NoError(t, err)
					require.NoError(t, loan.Buffer().WriteFloats(filled(p.Len(), 1)))
					require.NoError(t, loan.Commit())
					first.Release()
					second.Release()
				}
				return nil
			}))
			_, err := engine.Step(ctx)
			require.NoError(t, err)
		}
		return engine.Close(ctx)
	})
	return pool.Stats(), err
}

func TestLeastBudgetIsNamedAndIsEnough(t *testing.T) {
	for _, dir := range []string{t.TempDir(), ""} {
		for ranks := 1; ranks <= 3; ranks++ {
			for stage := zero.Stage1; stage <= zero.Stage3; stage++ {
				try := func(host int64) (offload.Stats, error) {
					cfg := zero.Config{Stage: stage, ChunkBytes: 24 << 10, Precision: device.BFloat16}
					return train(t, offload.Budget{Host: host, Dir: dir}, ranks, 2, layers(12, 6<<10), cfg)
				}
				_, err := try(1)
				refusal, ok := errors.AsType[*offload.BudgetError](err)
				require.True(t, ok, err)
				require.ErrorContains(t, err, fmt.Sprint("the least that would do is ", refusal.Least))
				_, err = try(refusal.Least - 1)
				require.ErrorAs(t, err, &refusal)

				stats, err := try(refusal.Least)
				require.NoError(t, err)
				assert.LessOrEqual(t, stats.Host.Peak, refusal.Least)
				assert.Equal(t, dir != "", stats.Disk.In > 0)
			}
		}
	}
}

// atLeastBudget runs body on ranks that share the least pool that New accepts.
func atLeastBudget(t *testing.T, dir string, ranks int, specs []zero.Spec, body func(r *rank)) {
	budget := offload.Budget{On: devicetest.CPU(t), Host: 1, Dir: dir}
	for _, accepted := range []bool{false, true} {
		pool, err := offload.NewPool(budget)
		require.NoError(t, err)
		require.NoError(t, comm.Run(deadline(t), ranks, func(ctx context.Context, group comm.Group) error {
			engine, err := zero.New(ctx, group, specs, zero.Config{Rule: optim.NewSGD(1), ChunkBytes: 64 << 10, Memory: pool})
			if !accepted {
				refusal, ok := errors.AsType[*offload.BudgetError](err)
				if require.True(t, ok, "every rank gets the refusal"); group.Rank() == 0 {
					budget.Host = refusal.Least
				}
				return nil
			}
			require.NoError(t, err)
			defer engine.Abort()
			body(&rank{Engine: engine, t: t, ctx: ctx, group: group, pool: pool})
			return engine.Close(ctx)
		}))
		require.NoError(t, pool.Close())
	}
}

func TestRepeatedAddsTakeNoMoreMemory(t *testing.T) {
	specs := []zero.Spec{{Name: "embedding", Shape: []int{1000, 64}}, {Name: "bias", Shape: []int{4}}}
	atLeastBudget(t, "", 2, specs, func(r *rank) {
		row := func(rank int) *zero.Param { return r.w().Rows(999*rank, 999*rank+1) }
		require.NoError(t, r.Backward(r.ctx, func(pass *zero.Pass) error {
			loan, err := pass.Borrow(r.Param("bias")) // in the outbox that rank 1 keeps sending
			require.NoError(t, err)
			require.NoError(t, loan.Buffer().WriteFloats(filled(4, 1)))
			for range 200 {
				require.NoError(t, pass.Add(row(r.id()), device.Floats(filled(64, 1))))
			}
			return loan.Commit()
		}))
		r.step()
		assert.Equal(t, filled(64, -100), r.read(row(1-r.id())))
		assert.Equal(t, filled(4, -1), r.read(r.Param("bias")))
	})
}

func TestLeastBudgetHoldsAnySlab(t *testing.T) {
	for _, shape := range [][]int{{1000, 100}, {300, 1000}, {2, 100_000}} {
		atLeastBudget(t, t.TempDir(), 2, []zero.Spec{{Name: "w", Shape: shape}}, func(r *rank) {
			slabs, rows := r.w().Slabs(), 0
			require.NoError(t, r.Backward(r.ctx, func(pass *zero.Pass) error {
				for i, slab := range slabs {
					rows += slab.Shape()[0]
					first, second, loan := got(slab.Acquire(r.ctx)), got(slabs[max(i-1, 0)].Acquire(r.ctx)), got(pass.Borrow(slab))
					must(errors.Join(device.Copy(loan.Buffer(), first.Buffer()), loan.Commit()))
					first.Release()
					second.Release()
				}
				return nil
			}))
			assert.Equal(t, shape[0], rows)
		})
	}
}

func TestLargeLeaseCannotTakeAnEnginesRoom(t *testing.T) {
	specs := []zero.Spec{{Name: "w", Shape: []int{100_000}}}
	atLeastBudget(t, "", 1, specs, func(r *rank) {
		_, err := r.w().Acquire(r.ctx)
		require.ErrorIs(t, err, offload.ErrNoRoom, "the gradient will need that room")
		r.backward(filled(100_000, 1)...)
		r.step()
	})
	require.NoError(t, setup{1, zero.Stage3, "disk"}.run(t, func(r *rank) {
		r.start(zero.Config{}, zero.Spec{Name: "teacher", Shape: []int{60 << 10}})
		lease := got(r.w().Acquire(r.ctx))
		defer lease.Release()
		_, err := zero.New(r.ctx, r.group, specs, r.configure(zero.Config{}))
		assert.ErrorAs(t, err, new(*offload.BudgetError))
	}))
}

func TestEachStageHoldsLess(t *testing.T) {
	const ranks, elements = 4, 64 * 4096
	// Bytes an element over all ranks: weights, sums of this rank's own, and shards of gradient and two moments.
	for stage, want := range map[zero.Stage]float64{zero.Stage1: 4*ranks + 4*ranks + 12, zero.Stage2: 4*ranks + 12, zero.Stage3: 16} {
		stats, err := train(t, offload.Budget{}, ranks, 2, layers(64, 4096), zero.Config{Stage: stage, ChunkBytes: 16 << 10})
		require.NoError(t, err)
		assert.InEpsilon(t, want, float64(stats.Host.Peak)/elements, 0.1, "stage %d", stage)
	}
}

func TestFootprintIsWhatRuns(t *testing.T) {
	specs := layers(30, 1000)
	specs[3].Frozen, specs[4].Frozen = true, true
	for _, precision := range []device.DType{device.Float32, device.BFloat16} {
		everywhere(t, func(r *rank) {
			r.start(zero.Config{Rule: optim.NewAdamW(1), Precision: precision}, specs...)
			want := got(zero.Measure(specs, r.configure(zero.Config{Rule: optim.NewAdamW(1), Precision: precision}), r.ranks))
			for range 2 {
				require.NoError(r.t, r.Backward(r.ctx, func(pass *zero.Pass) error {
					for _, p := range r.Params() {
						if r.read(p); !p.Frozen() {
							must(pass.Add(p, device.Floats(filled(1000, 1))))
						}
					}
					return nil
				}))
				got(r.Step(r.ctx))
			}
			stats := r.pool.Stats()
			if r.tier == "disk" {
				assert.LessOrEqual(r.t, stats.Disk.Peak, want.Kept()+want.Passing)
				return
			}
			peak := stats.Host.Peak + stats.Device.Peak
			assert.GreaterOrEqual(r.t, peak, want.Kept()-want.Gradients/int64(r.ranks)*int64(r.ranks-1))
			assert.LessOrEqual(r.t, peak, want.Kept()+want.Passing)
		})
	}
}

func TestOneRankInFloat32CopiesNothing(t *testing.T) {
	for _, steps := range []int{2, 100} {
		stats, err := train(t, offload.Budget{}, 1, steps, layers(8, 4096), zero.Config{ChunkBytes: 16 << 10})
		require.NoError(t, err)
		assert.EqualValues(t, 16*8*4096, stats.Host.Peak, "weights, gradient and two moments, and no more")
	}
}

func TestTensorLargerThanTheBudgetWorksByRows(t *testing.T) {
	const rows, width = 2000, 48
	for ranks := 1; ranks <= 3; ranks++ {
		require.NoError(t, setup{ranks, zero.Stage3, "disk"}.run(t, func(r *rank) {
			r.start(zero.Config{}, zero.Spec{Name: "embedding", Shape: []int{rows, width}})
			_, err := r.w().Acquire(r.ctx)
			require.ErrorIs(t, err, offload.ErrNoRoom)
			require.NoError(t, r.Backward(r.ctx, func(pass *zero.Pass) error {
				_, err := pass.Borrow(r.w())
				require.ErrorIs(t, err, offload.ErrNoRoom)
				return pass.Add(r.w().Rows(1000, 1100), device.Floats(filled(100*width, 2)))
			}))
			r.step()
			var got []float32
			for _, slab := range r.w().Slabs() {
				got = append(got, r.read(slab)...)
			}
			want := make([]float32, rows*width)
			copy(want[1000*width:], filled(100*width, -2))
			assert.Equal(t, want, got)
		}))
	}
}

func TestZeroGradMovesNothing(t *testing.T) {
	require.NoError(t, setup{1, zero.Stage3, "disk"}.run(t, func(r *rank) {
		r.start(zero.Config{}, zero.Spec{Name: "w", Shape: []int{100_000}})
		r.backward(filled(100_000, 1)...)
		before := r.pool.Stats()
		r.ZeroGrad()
		assert.Zero(t, r.step().GradNorm)
		assert.Equal(t, before.Disk.Out, r.pool.Stats().Disk.Out)
	}))
}

func TestHooksAddFromManyGoroutines(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{}, layers(12, 300)...)
		pass, err := r.Begin(r.ctx)
		require.NoError(r.t, err)
		var hooks sync.WaitGroup
		for i, p := range r.Params() {
			hooks.Go(func() {
				r.read(p)
				assert.NoError(r.t, pass.Add(p, device.Floats(filled(300, float32(i)))))
			})
		}
		hooks.Wait()
		require.NoError(r.t, pass.End(r.ctx))
		r.step()
		for i, p := range r.Params() {
			assert.InDeltaSlice(r.t, filled(300, float32(-i)), r.read(p), 1e-6)
		}
	})
}
