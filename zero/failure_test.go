package zero_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

var errBoom = errors.New("boom")

func (r *rank) stepError() error {
	_, err := r.Step(r.ctx)
	return err
}

// blames checks that err names a rank and a cause.
func (r *rank) blames(err error, rank int, cause string) {
	r.t.Helper()
	origin, ok := errors.AsType[*comm.RankError](err)
	require.True(r.t, ok, "%v names no rank", err)
	assert.Equal(r.t, rank, origin.Rank)
	assert.ErrorContains(r.t, err, cause)
}

// carriesOn checks that an engine with w = [0, 0] and no gradient still works.
func (r *rank) carriesOn() {
	r.t.Helper()
	r.backward(1, 2)
	r.step()
	r.expect(-1, -2)
}

func TestFailedPassFailsOnAllRanksUntilZeroGrad(t *testing.T) {
	for cause, fail := range map[string]func(*rank, *zero.Pass) error{
		"boom":            func(*rank, *zero.Pass) error { return errBoom },
		"panic: boom":     func(*rank, *zero.Pass) error { panic("boom") },
		"cannot count -1": func(_ *rank, pass *zero.Pass) error { pass.Count(-1); return nil },
		"during":          func(r *rank, _ *zero.Pass) error { r.ZeroGrad(); return nil },
		"never committed": func(r *rank, pass *zero.Pass) error { _, err := pass.Borrow(r.w()); return err },
	} {
		t.Run(cause, func(t *testing.T) {
			onRanks(t, 3, func(r *rank) {
				r.start(zero.Config{})
				err := r.Backward(r.ctx, func(pass *zero.Pass) error {
					if r.id() == 1 {
						return fail(r, pass)
					}
					return pass.Add(r.w(), device.Floats([]float32{7, 7}))
				})
				r.blames(err, 1, cause)
				require.ErrorContains(r.t, r.stepError(), "ZeroGrad")
				r.ZeroGrad()
				r.carriesOn()
			})
		})
	}
}

func TestPassWhoseGoroutineExitsFailsOnAllRanks(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.start(zero.Config{})
		var backward sync.WaitGroup
		backward.Go(func() {
			err := r.Backward(r.ctx, func(*zero.Pass) error {
				if r.id() == 1 {
					runtime.Goexit()
				}
				return nil
			})
			assert.ErrorContains(r.t, err, "rank 1: its goroutine exited")
		})
		backward.Wait()
		assert.ErrorContains(r.t, r.stepError(), "its goroutine exited")
		r.ZeroGrad()
		r.carriesOn()
	})
}

func TestFailedPassKeepsItsCause(t *testing.T) {
	onRanks(t, 1, func(r *rank) {
		r.start(zero.Config{})
		assert.ErrorIs(r.t, r.Backward(r.ctx, func(*zero.Pass) error { return errBoom }), errBoom)
	})
}

func TestFailedPassReachesRanksThatWaitInAnOperator(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		r.start(zero.Config{})
		r.blames(r.Backward(r.ctx, func(*zero.Pass) error {
			if r.id() == 1 {
				return errBoom
			}
			return r.group.Sum(r.ctx, []float64{1}) // as they would in SyncBatchNorm's backward
		}), 1, "boom")
		r.ZeroGrad()
		r.carriesOn()
	})
}

func TestMixingSumsAndMeansIsRefused(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.start(zero.Config{})
		r.backward(1, 1)
		require.ErrorContains(r.t, r.countedBackward(3, 1, 1), "Count")
		require.Error(r.t, r.stepError())
		r.ZeroGrad()
		require.NoError(r.t, r.w().WriteGrad(r.ctx, []float32{1, 1}))
		require.ErrorContains(r.t, r.countedBackward(3, 1, 1), "WriteGrad")
		r.ZeroGrad()
		r.carriesOn()
	})
}

func TestZeroGradMendsAPassThatOneRankMissed(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		if r.start(zero.Config{}); r.id() == 0 {
			require.ErrorContains(r.t, r.countedBackward(1, 5, 5), "out of step")
		} else {
			require.ErrorContains(r.t, r.group.Sum(r.ctx, nil), "empty passes")
		}
		r.ZeroGrad()
		r.carriesOn()
	})
}

func TestZeroGradOnSomeRanksIsRefused(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.start(zero.Config{})
		if r.id() == 1 {
			r.ZeroGrad() // with nothing to drop, it is harmless
		}
		r.backward(5, 5)
		if r.id() == 1 {
			r.ZeroGrad()
		}
		require.ErrorContains(r.t, r.stepError(), "rank 1 called ZeroGrad and rank 0 did not")
		require.Error(r.t, r.stepError())
		r.ZeroGrad()
		r.carriesOn()
	})
}

func TestStepWithALeaseHeldLosesNothing(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.start(zero.Config{})
		r.backward(1, 2)
		release := func() {}
		if r.id() == 1 {
			lease, err := r.w().Acquire(r.ctx)
			require.NoError(r.t, err)
			release = lease.Release
		}
		r.blames(r.stepError(), 1, "leased")
		r.blames(r.w().WriteMaster(r.ctx, []float32{1, 1}), 1, "leased")
		release()
		release()
		r.step()
		r.expect(-1, -2)
	})
}

func TestCallsThatCanNeverMatch(t *testing.T) {
	for name, differ := range map[string]func(r *rank) error{
		"rank 0 is in Step and rank 1 in GradNorm": func(r *rank) error {
			if r.id() == 0 {
				return r.stepError()
			}
			_, err := r.GradNorm(r.ctx)
			return err
		},
		"and rank 1 in Sum": func(r *rank) error {
			if r.id() == 0 {
				return r.stepError()
			}
			return r.group.Sum(r.ctx, nil)
		},
		"rank 0 has learning rates [1], but rank 1 has learning rates [2]": func(r *rank) error {
			require.NoError(r.t, r.SetLR("", float64(1+r.id())))
			defer func() { require.NoError(r.t, r.SetLR("", 1)) }()
			return r.stepError()
		},
		"ranks differ in WriteMaster": func(r *rank) error { return r.w().WriteMaster(r.ctx, []float32{1, float32(r.id())}) },
		"rank 1: the source has 3":    func(r *rank) error { return r.w().WriteGrad(r.ctx, make([]float32, 2+r.id())) },
	} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, 2, func(r *rank) {
				r.start(zero.Config{})
				require.ErrorContains(r.t, differ(r), name)
				r.carriesOn()
			})
		})
	}
}

func TestRanksWithDifferentSettings(t *testing.T) {
	for want, change := range map[string]func(*zero.Config, *zero.Spec){
		"rank 0 has Clip off, but rank 2 has Clip by norm 1": func(c *zero.Config, _ *zero.Spec) { c.Clip = clip.ByNorm(1) },
		"rank 2 has rule optim.SGD{LR:2":                     func(c *zero.Config, _ *zero.Spec) { c.Rule = optim.NewSGD(2) },
		`rank 2 has parameter "w" (shape [1 2]`:              func(_ *zero.Config, s *zero.Spec) { s.Shape = []int{1, 2} },
		"rank 2: invalid settings: Stage is 4":               func(c *zero.Config, _ *zero.Spec) { c.Stage = 4 },
		`rank 2: initialising "w": boom`: func(_ *zero.Config, s *zero.Spec) {
			s.Init = func([]float32, int) error { return errBoom }
		},
	} {
		t.Run(want, func(t *testing.T) {
			onRanks(t, 3, func(r *rank) {
				cfg, spec := r.configure(zero.Config{}), zero.Spec{Name: "w", Shape: []int{768}}
				if r.id() == 2 {
					change(&cfg, &spec)
				}
				_, err := zero.New(r.ctx, r.group, []zero.Spec{spec}, cfg)
				require.ErrorContains(r.t, err, want)
				r.start(zero.Config{})
				r.carriesOn()
			})
		})
	}
}

func TestRankThatGivesUpEndsTheOthersWaits(t *testing.T) {
	for cause, giveUp := range map[string]func(*rank){
		"panic: boom": func(*rank) { panic("boom") },
		"context canceled": func(r *rank) {
			ctx, cancel := context.WithCancel(r.ctx)
			err := r.Backward(ctx, func(*zero.Pass) error { cancel(); return nil })
			assert.ErrorIs(r.t, err, context.Canceled)
		},
		"left the group": func(r *rank) { r.group.Close(nil) },
	} {
		t.Run(cause, func(t *testing.T) {
			err := setup{3, zero.Stage3, "memory"}.run(t, func(r *rank) {
				if r.start(zero.Config{}); r.id() == 1 {
					giveUp(r)
				} else {
					r.blames(r.stepError(), 1, "")
				}
			})
			assert.ErrorContains(t, err, "rank 1: ")
			assert.ErrorContains(t, err, cause)
		})
	}
}

func TestRankThatLeavesAfterAFailureGivesItsCause(t *testing.T) {
	require.NoError(t, setup{2, zero.Stage3, "memory"}.run(t, func(r *rank) {
		if r.start(zero.Config{}); r.id() == 0 {
			r.blames(r.stepError(), 1, "aborted")
		}
		r.Abort()
	}))
}

func TestAbortReachesOtherRanksAndSparesOtherEngines(t *testing.T) {
	heard := make(chan struct{})
	require.NoError(t, setup{2, zero.Stage3, "memory"}.run(t, func(r *rank) {
		doomed := new(*r)
		r.start(zero.Config{})
		if doomed.start(zero.Config{}); r.id() == 1 {
			doomed.Abort()
			<-heard // with no further call from this rank
			require.ErrorIs(t, doomed.stepError(), zero.ErrClosed)
		} else {
			r.blames(doomed.stepError(), 1, "aborted")
			close(heard)
			require.NoError(t, doomed.Close(r.ctx))
		}
		r.carriesOn()
	}))
}

func TestCloseReportsAFailureThatNoCallHas(t *testing.T) {
	require.NoError(t, setup{2, zero.Stage3, "memory"}.run(t, func(r *rank) {
		if r.start(zero.Config{}); r.id() == 1 {
			r.Abort()
		}
		if require.NoError(t, r.group.Sum(r.ctx, nil)); r.id() == 0 {
			r.blames(r.Close(r.ctx), 1, "aborted")
		}
	}))
}

func TestNoticeOnItsWayHoldsNothingUp(t *testing.T) {
	finished := make(chan struct{})
	require.NoError(t, setup{2, zero.Stage3, "memory"}.run(t, func(r *rank) {
		r.start(zero.Config{})
		defer r.Abort()
		if r.id() == 1 {
			<-finished
			return
		}
		defer close(finished)
		r.Abort()
		time.Sleep(300 * time.Millisecond) // for the notice to set out alone, and wait for rank 1
		require.NoError(t, r.Close(r.ctx))
		ctx, cancel := context.WithCancel(r.ctx)
		time.AfterFunc(time.Millisecond, cancel)
		assert.ErrorIs(t, r.group.Sum(ctx, nil), context.Canceled)
	}))
}

func TestAbortLeavesALeaseReadable(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{}, vector("w", 3, 4))
		lease, err := r.w().Acquire(r.ctx)
		require.NoError(r.t, err)
		require.NoError(r.t, r.group.Sum(r.ctx, nil))
		r.Abort()
		values := make([]float32, 2)
		require.NoError(r.t, lease.ReadFloats(values))
		assert.Equal(r.t, []float32{3, 4}, values)
		lease.Release()
		assert.ErrorContains(r.t, lease.ReadFloats(values), "released")
	})
}

func TestFailedUpdateBreaksTheEngineOnAllRanks(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.start(zero.Config{Rule: optim.Custom{Name: "fragile", Update: func(optim.Piece) { panic("boom") }}})
		r.backward(1, 1)
		if r.tier == "disk" && r.stage == zero.Stage3 { // the update waits for the weights' next use
			r.step()
		} else {
			r.blames(r.stepError(), 0, `rule "fragile" on "w": panic: boom`)
		}
		_, err := r.w().Acquire(r.ctx)
		r.blames(err, 0, `rule "fragile" on "w": panic: boom`)
		r.blames(r.Wait(r.ctx), 0, "boom")
	})
}
