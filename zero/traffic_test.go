package zero_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const deepLayers, deepWidth = 48, 12 << 10

// startDeep makes an engine in which each layer is a chunk, and which 2 to 4 ranks share without padding.
func (r *rank) startDeep() {
	cfg := r.configure(zero.Config{Rule: optim.NewAdamW(0.1)})
	cfg.ChunkBytes = 4 * deepWidth
	r.Engine = got(zero.New(r.ctx, r.group, layers(deepLayers, deepWidth), cfg))
}

// walk makes a forward and a backward pass, and calls compute where a layer would.
func (r *rank) walk(compute func(backward bool)) error {
	for _, p := range r.Params() {
		r.read(p)
		compute(false)
	}
	return r.Backward(r.ctx, func(pass *zero.Pass) error {
		for _, p := range slices.Backward(r.Params()) {
			got(p.Acquire(r.ctx)).Release()
			compute(true)
			must(pass.Add(p, device.Floats(filled(p.Len(), 1))))
		}
		return nil
	})
}

func TestTrafficAndMemoryFollowTheAnalysis(t *testing.T) {
	const model = 4.0 * deepLayers * deepWidth
	for ranks := 2; ranks <= 4; ranks++ {
		n := float64(ranks)
		for stage, want := range map[zero.Stage]struct{ sent, kept float64 }{
			zero.Stage1: {2, 2 + 3/n}, // of weights, own sums, the summed gradient and two moments
			zero.Stage2: {2, 1 + 3/n},
			zero.Stage3: {3, 4 / n},
		} {
			t.Run(fmt.Sprintf("ranks=%d/stage=%d", ranks, stage), func(t *testing.T) {
				require.NoError(t, setup{ranks, stage, "memory"}.run(t, func(r *rank) {
					r.startDeep()
					for range 3 {
						before := r.group.Sent()
						must(r.walk(func(bool) {}))
						r.step()
						// Rounds at the rendezvous add a little, and the chunks where backward begins are gathered only once.
						assert.InDelta(t, want.sent*(n-1)/n, float64(r.group.Sent()-before)/model, 0.1*(n-1))
					}
					assert.InDelta(t, want.kept, float64(r.pool.Stats().Host.Peak)/model, 7.0/deepLayers, "beside a few chunks in passing")
				}))
			})
		}
	}
}

func TestCommunicationOverlapsWithCompute(t *testing.T) {
	require.NoError(t, setup{2, zero.Stage3, "opaque"}.run(t, func(r *rank) {
		r.startDeep()
		must(r.walk(func(bool) {}))
		r.step()
		var gathers, reductions int
		must(r.walk(func(backward bool) {
			gather, reduction := r.InFlight()
			if gather {
				gathers++
			}
			if reduction && backward {
				reductions++
			}
		}))
		assert.GreaterOrEqual(t, gathers, 2*deepLayers-4, "all but the layers where the pass turns and ends")
		assert.Equal(t, deepLayers-1, reductions)
	}))
}

func TestAbortWithExchangesInFlightFreesAll(t *testing.T) {
	require.NoError(t, setup{2, zero.Stage3, "memory"}.run(t, func(r *rank) {
		r.startDeep()
		must(r.walk(func(bool) {}))
		err := r.walk(func(bool) {
			if gather, reduction := r.InFlight(); gather && reduction && r.id() == 1 {
				r.Abort()
			}
		})
		if r.id() == 0 {
			r.blames(err, 1, "it aborted the engine")
			r.Abort()
		}
		assert.True(t, empties(r.pool))
	}))
}

// within runs a case on one rank whose pool has a budget, or none if that is 0.
func within(t *testing.T, budget int64, body func(r *rank)) {
	require.NoError(t, setup{1, zero.Stage3, "memory"}.run(t, func(r *rank) {
		r.pool = got(offload.NewPool(offload.Budget{Host: budget, Dir: t.TempDir()}))
		t.Cleanup(func() { assert.NoError(t, r.pool.Close()) })
		body(r)
	}))
}

func TestPassesMoveNothingWhereWeightsAndGradientsFit(t *testing.T) {
	const model, steps = 4 * deepLayers * deepWidth, 4
	for _, passes := range []int{1, 8} {
		within(t, 5*model/2, func(r *rank) {
			r.startDeep()
			var before offload.TierStats
			for step := range 2 * steps {
				if step == steps {
					before = r.pool.Stats().Disk
				}
				for range passes {
					must(r.walk(func(bool) {}))
				}
				r.step()
			}
			disk := r.pool.Stats().Disk
			moved := float64(disk.In+disk.Out-before.In-before.Out) / steps / model
			assert.InDelta(t, 3.5, moved, 0.75, "times the model, in %d passes: most of two moments, each way", passes)
		})
	}
}

func TestASparseUpdateWritesRowsAndNotChunks(t *testing.T) {
	const rows, width, steps = 4096, 512, 24
	train := func(budget int64) (masters []float32, written int64) {
		within(t, budget, func(r *rank) {
			table := zero.Spec{Name: "table", Shape: []int{rows, width}, Kind: zero.Sparse, Precision: device.BFloat16}
			r.Engine = got(zero.New(r.ctx, r.group, []zero.Spec{table}, zero.Config{Rule: optim.NewAdamW(0.1), Memory: r.pool, ChunkBytes: 512 << 10}))
			for step := range steps {
				var picks []int
				for row := step * 7 % 20; row < rows; row += 20 {
					picks = append(picks, row)
				}
				some := r.w().Pick(picks)
				must(r.Backward(r.ctx, func(pass *zero.Pass) error { return pass.Add(some, device.Floats(uneven(some.Len(), step))) }))
				if r.step(); step == steps/2 {
					must(r.w().Rows(5, 6).WriteMaster(r.ctx, filled(width, 3)))
				}
			}
			masters, written = r.master(r.w()), r.pool.Stats().Disk.In
		})
		return masters, written
	}
	want, _ := train(0)
	masters, written := train(6 << 20)
	assert.True(t, slices.Equal(want, masters))
	assert.InDelta(t, 0.2, float64(written)/(steps*rows*width*14), 0.1, "of the table, at each step")
}
