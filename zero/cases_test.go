package zero_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// These are faults that users of other sharded optimizers have met, each cut down to a case worked out by arithmetic.
// Clipping is tested with SGD, since Adam hides a gradient of the wrong scale.

var clipped = zero.Config{Clip: clip.ByNorm(1)}

var nan = float32(math.NaN())

func TestSecondBackward(t *testing.T) {
	// The loss is dot(w, x)²/2, so its gradient is dot(w, x)·x by w, and dot(w, x)·w by x.
	gradients := func(r *rank, x0, x1 float32) (byW, byX []float32) {
		w := r.read(r.w())
		dot := w[0]*x0 + w[1]*x1
		return []float32{dot * x0, dot * x1}, []float32{dot * w[0], dot * w[1]}
	}
	attack := func(r *rank, firstPass func(byW []float32)) zero.Result {
		r.start(clipped, vector("w", 1, -2))
		byW, byX := gradients(r, 4, 1)
		assert.Equal(r.t, []float32{2, -4}, byX)
		firstPass(byW)
		byW, _ = gradients(r, 5, 0) // x, moved by the sign of its gradient
		r.backward(byW...)
		return r.step()
	}
	t.Run("after ZeroGrad", func(t *testing.T) {
		everywhere(t, func(r *rank) {
			result := attack(r, func(byW []float32) {
				r.backward(byW...)
				r.ZeroGrad()
			})
			assert.InDelta(r.t, 25, result.GradNorm, 1e-9)
			assert.InDelta(r.t, 1.0/25, result.ClipFactor, 1e-8)
			r.expect(0, -2)
		})
	})
	t.Run("without ZeroGrad", func(t *testing.T) {
		everywhere(t, func(r *rank) {
			assert.InDelta(r.t, 33.0606, attack(r, func(byW []float32) { r.backward(byW...) }).GradNorm, 1e-4)
		})
	})
	t.Run("after a pass to the input alone", func(t *testing.T) {
		everywhere(t, func(r *rank) { assert.InDelta(r.t, 25, attack(r, func([]float32) {}).GradNorm, 1e-9) })
	})
}

func TestNormIsOfTheSumOfPasses(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(clipped)
		r.backward(3, 0)
		r.backward(0, 4)
		assert.InDelta(r.t, 5, r.step().GradNorm, 1e-9)
		r.expect(-0.6, -0.8)

		r.backward(3, 4)
		r.backward(-3, -4)
		assert.Zero(r.t, r.step().GradNorm)
		r.expect(-0.6, -0.8)
	})
}

func TestNormFollowsAnEditedGradient(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(clipped)
		r.backward(30, 40)
		assert.InDelta(r.t, 50, r.gradNorm(), 1e-9)
		require.NoError(r.t, r.w().WriteGrad(r.ctx, []float32{0.3, 0.4}))
		assert.InDelta(r.t, 0.5, r.step().GradNorm, 1e-7)
		r.expect(-0.3, -0.4)
	})
}

func TestWeightPerturbationReachesTheModel(t *testing.T) {
	// The loss is dot(w, w)/2, so the gradient is w.
	everywhere(t, func(r *rank) {
		r.start(zero.Config{Rule: optim.NewSGD(0.1)}, vector("w", 3, 4))
		r.backward(r.read(r.w())...)
		w, g, norm := r.master(r.w()), r.grad(r.w()), float32(r.gradNorm())
		r.setMaster(w[0]+g[0]/norm, w[1]+g[1]/norm)
		moved := r.read(r.w())
		assert.InDelta(r.t, 18, (moved[0]*moved[0]+moved[1]*moved[1])/2, 1e-5)
		r.backward(moved...)
		r.setMaster(w...)
		assert.InDelta(r.t, 11, r.step().GradNorm, 1e-6)
		r.expect(2.34, 3.12)
	})
}

func TestRestoringWeightsKeepsTheMastersBits(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{Precision: device.BFloat16}, vector("w", 3.001, 4.001))
		w := r.master(r.w())
		r.setMaster(3.5, 4.75)
		r.expect(3.5, 4.75)
		r.setMaster(w...)
		r.expect(3, 4)
		assert.Equal(r.t, []float32{3.001, 4.001}, r.master(r.w()))
	})
}

func TestSharpnessAwareStepUsesTheGlobalNorm(t *testing.T) {
	// The loss is (w0² + 4·w1²)/2. The two weights lie far enough apart to be in different shards.
	const last, radius = 599, 0.5
	spread := func(w0, w1 float32) []float32 {
		w := make([]float32, last+1)
		w[0], w[last] = w0, w1
		return w
	}
	everywhere(t, func(r *rank) {
		r.start(zero.Config{Rule: optim.NewSGD(0.1)}, vector("w", spread(3, 1)...))
		backward := func() {
			w := r.read(r.w())
			r.backward(spread(w[0], 4*w[last])...)
		}
		backward()
		g, scale := r.grad(r.w()), radius/float32(r.gradNorm())
		assert.InDeltaSlice(r.t, []float32{0.3, 0.4}, []float32{g[0] * scale, g[last] * scale}, 1e-7)
		r.setMaster(spread(3+g[0]*scale, 1+g[last]*scale)...)
		r.ZeroGrad()
		backward()
		r.setMaster(spread(3, 1)...)
		assert.InDelta(r.t, 6.5, r.step().GradNorm, 1e-6)
		r.expect(spread(2.67, 0.44)...)
	})
}

func TestTwoEnginesLeaveEachOtherAlone(t *testing.T) {
	everywhere(t, func(g *rank) {
		d := new(*g)
		g.start(zero.Config{Rule: optim.NewSGD(0.1)}, vector("g", 2))
		d.start(zero.Config{Rule: optim.NewSGD(0.1)}, vector("d", 3))
		defer d.Abort()
		require.NoError(g.t, g.Backward(g.ctx, func(pass *zero.Pass) error { // of d·g
			d.backward(g.read(g.w())...)
			return pass.Add(g.w(), device.Floats(d.read(d.w())))
		}))
		g.step()
		g.expect(1.7)
		d.expect(3)
		d.ZeroGrad()
		d.backward(5)
		assert.InDelta(d.t, 5, d.step().GradNorm, 1e-9)
		require.NoError(d.t, d.Close(d.ctx))
	})
}

func (r *rank) countedBackward(count int, grad ...float32) error {
	return r.Backward(r.ctx, func(pass *zero.Pass) error {
		if pass.Count(count); grad == nil {
			return nil
		}
		return pass.Add(r.w(), device.Floats(grad))
	})
}

func TestRankRunsOutOfData(t *testing.T) {
	firstStep := func(r *rank) {
		r.start(zero.Config{})
		require.NoError(r.t, r.countedBackward(1, 1, 0))
		r.step()
	}
	for name, idle := range map[string]func(*rank){
		"and counts nothing": func(r *rank) { require.NoError(r.t, r.countedBackward(0)) },
		"and makes no pass":  func(*rank) {},
	} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, 2, func(r *rank) {
				if firstStep(r); r.id() == 0 {
					require.NoError(r.t, r.countedBackward(1, 1, 0))
				} else {
					idle(r)
				}
				r.step()
				r.expect(-2, 0)
			})
		})
	}
	for name, next := range map[string]func(*rank) error{
		"and closes before a pass": func(r *rank) error { return r.countedBackward(1, 1, 0) },
		"and closes before a step": func(r *rank) error { _, err := r.Step(r.ctx); return err },
	} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, 2, func(r *rank) {
				if firstStep(r); r.id() == 0 {
					assert.Regexp(r.t, "rank 1.*(closed|Close)", next(r))
					r.Abort()
				} else {
					assert.Error(r.t, r.Close(r.ctx))
				}
			})
		})
	}
}

func TestSkippedStepsAreReported(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{Precision: device.BFloat16, MaxSkips: 3})
		skip := func() error {
			r.backward(1, nan)
			result, err := r.Step(r.ctx)
			assert.True(r.t, result.Skipped)
			assert.Equal(r.t, "w", result.NonFinite)
			return err
		}
		require.NoError(r.t, skip())
		require.NoError(r.t, skip())
		r.backward(1, 0)
		assert.False(r.t, r.step().Skipped)
		require.NoError(r.t, skip())
		require.NoError(r.t, skip())
		require.ErrorIs(r.t, skip(), zero.ErrDiverged)
		r.expect(-1, 0)
		assert.Equal(r.t, 1, r.Steps())
	})
}

func TestGroupOfFrozenParameters(t *testing.T) {
	everywhere(t, func(r *rank) {
		frozen := vector("frozen", filled(12<<10, 0.1)...)
		frozen.Frozen, frozen.Group = true, "backbone"
		r.start(zero.Config{Groups: map[string]optim.Rule{"backbone": optim.NewAdamW(1)}}, vector("w", 0, 0), frozen)
		r.backward(1, 2)
		r.step()
		r.expect(-1, -2)
		if r.tier == "memory" {
			assert.Less(r.t, r.pool.Stats().Host.Peak, int64(2*4*12<<10), "there is no room for a moment, or a gradient")
		}
		assert.Equal(r.t, filled(12<<10, 0.1), r.read(r.Param("frozen")))
	})
}
