package zero_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/testkit/checkpointtest"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// withFolder is everywhere, with a folder that the ranks of each case share.
func withFolder(t *testing.T, body func(r *rank, dir string)) {
	root := t.TempDir()
	everywhere(t, func(r *rank) { body(r, filepath.Join(root, fmt.Sprint(r.setup))) })
}

func (r *rank) save(dir string) { require.NoError(r.t, r.Save(r.ctx, dir)) }
func (r *rank) load(dir string) { require.NoError(r.t, r.Load(r.ctx, dir)) }

// restart closes the rank's engine and makes another.
func (r *rank) restart(cfg zero.Config, specs ...zero.Spec) {
	require.NoError(r.t, r.Close(r.ctx))
	r.start(cfg, specs...)
}

func frozen(spec zero.Spec) zero.Spec {
	spec.Frozen = true
	return spec
}

func TestFrozenWeightsAreSavedAndNoneGoesMissingUnasked(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		r.start(zero.Config{}, vector("w", 1, 2), frozen(vector("base", 3, 4)))
		r.save(dir)

		r.restart(zero.Config{}, vector("w", 0, 0), frozen(vector("base", 9, 9)), vector("head", 7))
		require.ErrorContains(r.t, r.Load(r.ctx, dir), `it lacks the model's parameter "head"`)
		r.expect(0, 0)
		loaded, err := r.LoadWith(r.ctx, dir, zero.LoadOptions{Partial: true})
		require.NoError(r.t, err)
		assert.Equal(r.t, []string{"head"}, loaded.Missing)
		assert.Equal(r.t, [][]float32{{1, 2}, {3, 4}, {7}}, [][]float32{r.read(r.w()), r.read(r.Param("base")), r.read(r.Param("head"))})

		r.restart(zero.Config{})
		require.ErrorContains(r.t, r.Load(r.ctx, dir), `the model lacks its parameter "base"`)
		loaded, err = r.LoadWith(r.ctx, dir, zero.LoadOptions{Partial: true})
		require.NoError(r.t, err)
		assert.Equal(r.t, []string{"base"}, loaded.Unused)
		r.expect(1, 2)
	})
}

func TestATiedWeightIsStoredOnceAndStaysOne(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		usedTwice := func() {
			r.backward(1, 0)
			r.backward(0, 2)
			r.step()
		}
		r.start(zero.Config{})
		usedTwice()
		r.save(dir)
		saved := got(checkpoint.Folder{Path: dir}.Open())
		defer saved.Close()
		assert.Len(r.t, saved.Params, 1)
		assert.NoError(r.t, saved.Verify(r.ctx, func(int64, int64) {}), "each element is there once")

		r.restart(zero.Config{})
		r.load(dir)
		usedTwice()
		r.expect(-2, -4)
	})
}

func TestLoadingWeightsReplacesTheMasters(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		r.start(zero.Config{Rule: optim.NewAdam(1)}, vector("w", 6))
		r.backward(1e6)
		r.step()
		r.save(dir)

		r.restart(zero.Config{Rule: optim.NewSGD(0.5), Precision: device.BFloat16}, vector("w", 1))
		r.expect(1)
		require.ErrorContains(r.t, r.Load(r.ctx, dir), `its "w" has the optimizer state ["exp_avg" "exp_avg_sq"], and the rule keeps []`)
		version := r.w().Version()
		got(r.LoadWith(r.ctx, dir, zero.LoadOptions{WeightsOnly: true}))
		assert.Greater(r.t, r.w().Version(), version)
		assert.Zero(r.t, r.Steps())
		r.expect(5)
		r.backward(1)
		r.step()
		r.expect(4.5)
	})
}

func TestTheScheduleCarriesOn(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		cfg := zero.Config{Schedule: optim.MultiStep(0.5, 1, 2, 3)}
		r.start(cfg)
		for step := range 4 {
			if step == 2 {
				r.save(dir)
				r.restart(cfg)
				r.load(dir)
			}
			r.backward(1, 0)
			r.step()
		}
		r.expect(-1.875, 0)
	})
}

func TestOnlyARateThatWasSetOutlastsTheConfig(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		other := vector("other", 0)
		other.Group = "other"
		r.start(zero.Config{Groups: map[string]optim.Rule{"other": optim.NewSGD(1)}}, vector("w", 0), other)
		must(r.SetLR("other", 0.25))
		r.save(dir)

		r.restart(zero.Config{Rule: optim.NewSGD(2), Groups: map[string]optim.Rule{"other": optim.NewSGD(2)}}, vector("w", 0), other)
		must(r.SetLR("", 100))
		r.load(dir)
		r.backward(1)
		must(r.Param("other").WriteGrad(r.ctx, []float32{1}))
		r.step()
		assert.Equal(r.t, [][]float32{{-2}, {-0.25}}, [][]float32{r.read(r.w()), r.read(r.Param("other"))})
	})
}

func TestTheLossScalesCountersCarryOn(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		cfg := zero.Config{LossScale: clip.LossScale{Initial: 64, GrowthInterval: 2, Hysteresis: 2}, MaxSkips: 2}
		after := func(grad float32) (float64, error) {
			r.backward(grad, 0)
			_, err := r.Step(r.ctx)
			r.save(dir)
			r.restart(cfg)
			r.load(dir)
			return r.LossScale(), err
		}
		r.start(cfg)
		assert.InDelta(r.t, 64, got(after(1)), 0)
		assert.InDelta(r.t, 128, got(after(1)), 0)
		assert.InDelta(r.t, 128, got(after(nan)), 0)
		scale, err := after(nan)
		assert.InDelta(r.t, 64, scale, 0)
		assert.ErrorIs(r.t, err, zero.ErrDiverged)

		r.restart(zero.Config{LossScale: clip.Static(8)})
		r.load(dir)
		assert.InDelta(r.t, 8, r.LossScale(), 0)
	})
}

func TestEachRankResumesItsOwnRandomStream(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		unbroken, resumed := rand.NewPCG(uint64(r.id()), 0), new(rand.PCG)
		unbroken.Uint64()
		r.start(zero.Config{})
		require.NoError(r.t, r.SaveWith(r.ctx, dir, zero.Extra{Shared: fmt.Append(nil, "from ", r.id()), Own: got(unbroken.MarshalBinary())}))

		loaded := got(r.LoadWith(r.ctx, dir, zero.LoadOptions{}))
		require.NoError(r.t, resumed.UnmarshalBinary(loaded.Own))
		assert.Equal(r.t, unbroken.Uint64(), resumed.Uint64())
		assert.Equal(r.t, "from 0", string(loaded.Shared))
		assert.Equal(r.t, r.ranks, loaded.Ranks)
		assert.Equal(r.t, loaded.Extra, got(zero.ReadExtra(dir, r.id())))
		assert.Nil(r.t, got(zero.ReadExtra(dir, r.ranks)).Own)
		assert.Nil(r.t, got(zero.ReadExtra(dir, -1)).Own)
	})
}

func TestSavingInTheMiddleOfAnAccumulationIsRefused(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		r.start(zero.Config{})
		must(r.Backward(r.ctx, func(*zero.Pass) error { return nil })) // as an attack's, which adds nothing
		r.save(dir)
		if r.id() == 0 {
			r.backward(3*float32(r.ranks), 0)
		}
		require.ErrorContains(r.t, r.Save(r.ctx, dir), "a gradient is being accumulated")
		r.step()
		r.expect(-3, 0)

		r.backward(1, 1)
		r.load(dir)
		assert.Zero(r.t, r.gradNorm(), "Load drops the gradient")
		r.expect(0, 0)
	})
}

func TestWhatCannotBeLoadedChangesNothing(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		r.start(zero.Config{}, vector("w", 1, 2, 3))
		r.save(dir)
		r.save(dir + "-newer")
		if r.id() == 0 {
			path, fields := filepath.Join(dir+"-newer", "manifest.json"), map[string]any{}
			must(json.Unmarshal(got(os.ReadFile(path)), &fields))
			fields["version"] = 3
			must(os.WriteFile(path, got(json.Marshal(fields)), 0o600))
		}

		r.restart(zero.Config{})
		r.backward(1, 2)
		require.ErrorIs(r.t, r.Load(r.ctx, dir+"-absent"), fs.ErrNotExist)
		require.ErrorContains(r.t, r.Load(r.ctx, dir), `its "w" has shape [3], and the model's has [2]`)
		require.ErrorContains(r.t, r.Load(r.ctx, dir+"-newer"), "version 3")
		lease := got(r.w().Acquire(r.ctx))
		require.ErrorContains(r.t, r.Load(r.ctx, dir), "release every lease")
		lease.Release()
		r.step()
		r.expect(-1, -2)
	})
}

func TestRanksThatSeeDifferentFoldersAreRefused(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, setup{2, zero.Stage3, "memory"}.run(t, func(r *rank) {
		own := filepath.Join(root, fmt.Sprint(r.id()))
		r.start(zero.Config{})
		for rank := range 2 {
			r.backward(1, 1)
			r.step()
			r.save(filepath.Join(root, fmt.Sprint(rank)))
		}
		require.ErrorContains(t, r.Load(r.ctx, own), "rank 0 and rank 1 see different checkpoints")
		require.ErrorContains(t, r.Save(r.ctx, own), "share")
		r.load(filepath.Join(root, "0"))
		r.expect(-1, -1)
	}))
}

func TestLoadMendsAFailedEngine(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		r.start(zero.Config{Rule: optim.Custom{Name: "fragile", Update: func(p optim.Piece) {
			if p.Weights[0] -= p.Grad[0]; p.Grad[0] == 13 {
				panic("boom")
			}
		}}})
		r.setMaster(1, 2)
		r.save(dir)
		for range 2 {
			r.backward(13, 0)
			_, _ = r.Step(r.ctx) // the update may fail later, and on one rank
			_ = r.Wait(r.ctx)
			require.ErrorContains(r.t, r.Save(r.ctx, dir), "boom")
			_, err := r.LoadWith(r.ctx, dir, zero.LoadOptions{WeightsOnly: true})
			require.ErrorContains(r.t, err, "only a load of all its state can mend it")
			require.ErrorContains(r.t, r.Wait(r.ctx), "boom")

			r.load(dir)
			r.backward(1, 0)
			r.step()
			r.expect(0, 2)
		}
	})
}

func TestLoadWaitsForTheLoansOfAPassThatTheFailureEnded(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		r.start(zero.Config{})
		r.save(dir)
		pass, err := r.Begin(r.ctx)
		require.NoError(r.t, err)
		_, err = pass.Borrow(r.w())
		require.NoError(r.t, err)
		must(r.group.Sum(r.ctx, nil))
		r.Break(errors.New("boom"))
		require.ErrorContains(r.t, r.Load(r.ctx, dir), "gradients on loan")
		require.ErrorContains(r.t, pass.End(r.ctx), "boom")
		r.load(dir)
	})
}

// trainAndSave saves the state after a step in which every weight falls by 1, or says why it could not.
func (r *rank) trainAndSave() error {
	r.backward(filled(r.w().Len(), 1)...)
	r.step()
	return r.Save(r.ctx, "/checkpoint")
}

func TestASaveCutShortLeavesOneWholeStep(t *testing.T) {
	const size = 1500
	on := func(files *checkpointtest.FS, ranks int, body func(r *rank)) {
		require.NoError(t, setup{ranks, zero.Stage3, "memory"}.run(t, func(r *rank) {
			r.start(zero.Config{}, vector("w", filled(size, 0)...))
			r.KeepCheckpointsIn(files)
			body(r)
		}))
	}
	for _, fault := range checkpointtest.Faults {
		steps := map[int]bool{}
		for k, fired := 0, true; fired; k++ {
			files := checkpointtest.New()
			var failures [2]error
			on(files, 2, func(r *rank) {
				require.NoError(t, r.trainAndSave())
				if r.id() == 0 {
					files.Fail(k, fault)
				}
				failures[r.id()] = r.trainAndSave()
				assert.Equal(t, filled(size, -2), r.read(r.w()), "the engine is unharmed")
			})
			fired = files.Heal()
			require.Equal(t, failures[0] == nil, failures[1] == nil)
			for _, files := range []*checkpointtest.FS{files.Crashed(nil), files} {
				on(files, 3, func(r *rank) {
					r.load("/checkpoint")
					assert.Equal(t, filled(size, -float32(r.Steps())), r.read(r.w()))
					assert.True(t, failures[0] != nil || r.Steps() == 2, "%s call %d: a save that succeeded was lost", fault, k)
					if r.id() == 0 {
						steps[r.Steps()] = true
					}
					assert.NoError(t, r.trainAndSave())
				})
			}
		}
		assert.Equal(t, map[int]bool{1: true, 2: true}, steps)
	}
}

func TestAFlippedByteIsReportedAndAnotherCheckpointStillLoads(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		r.start(zero.Config{}, vector("w", filled(20_000, 7)...))
		r.save(dir + "-sound")
		r.save(dir)
		files := got(filepath.Glob(filepath.Join(dir, "*.arrow")))
		last := files[len(files)-1]
		if r.id() == 0 {
			data := got(os.ReadFile(last))
			data[len(data)/3] ^= 1
			must(os.WriteFile(last, data, 0o600))
		}
		r.blames(r.Load(r.ctx, dir), r.ranks-1, filepath.Base(last))
		_, err := r.w().Acquire(r.ctx)
		require.ErrorContains(r.t, err, filepath.Base(last), "half a checkpoint is never served")
		r.load(dir + "-sound")
		r.expect(filled(20_000, 7)...)
	})
}
