package zero_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func TestANewRuleBeginsWithTheNextStep(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{Rule: optim.SGD{LR: 1, Momentum: 0.5}})
		for range 2 {
			r.backward(1, 0)
			r.step() // On disk, its update is still due below.
		}
		require.NoError(r.t, r.SetLR("", 9))
		require.NoError(r.t, r.SetRule("", optim.SGD{LR: 2, Momentum: 1}))
		r.expect(-2.5, 0)
		r.backward(1, 0)
		r.step()
		r.expect(-7.5, 0)

		require.ErrorContains(r.t, r.SetRule("", optim.NewAdam(1)), `keeps ["momentum_buffer"]`)
		require.ErrorContains(r.t, r.SetRule("", optim.SGD{LR: -1}), "LR is -1")
		require.ErrorContains(r.t, r.SetRule("head", optim.NewSGD(1)), `the group is "head"`)
	})
}

func TestClippingCanChange(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{})
		r.backward(3, 4)
		require.NoError(r.t, r.SetClip(clip.ByNorm(1)))
		require.Error(r.t, r.SetClip(clip.ByNorm(-1)))
		r.step()
		r.expect(-0.6, -0.8)
	})
}

func TestRanksMustChangeTheirSettingsAlike(t *testing.T) {
	for _, change := range []func(*rank) error{
		func(r *rank) error { return r.SetClip(clip.ByNorm(1)) },
		func(r *rank) error { return r.SetRule("", optim.SGD{LR: 1, WeightDecay: 0.1}) },
	} {
		onRanks(t, 2, func(r *rank) {
			if r.start(zero.Config{}); r.id() == 1 {
				require.NoError(r.t, change(r))
			}
			_, err := r.Step(r.ctx)
			require.ErrorContains(r.t, err, "ranks differ in Step")
		})
	}
}

func TestOneParametersGradientCanBeDropped(t *testing.T) {
	everywhere(t, func(r *rank) {
		table := vector("table", 1, 1, 1)
		table.Kind = zero.Sparse
		r.start(zero.Config{Rule: optim.SGD{LR: 1, WeightDecay: 0.5}}, vector("w", 2, 2), vector("dropped", 2, 2), table)
		require.NoError(r.t, r.Backward(r.ctx, func(pass *zero.Pass) error {
			for _, p := range r.Params() {
				must(pass.Add(p, device.Floats(filled(p.Len(), 30))))
			}
			return nil
		}))
		require.ErrorContains(r.t, r.w().Rows(0, 1).ZeroGrad(r.ctx), "can only be dropped whole")
		for _, p := range r.Params() {
			require.NoError(r.t, p.ZeroGrad(r.ctx))
		}
		r.backward(3, 4)
		assert.InDelta(r.t, 5, r.step().GradNorm, 1e-12)
		r.expect(-2, -3)
		assert.Equal(r.t, [][]float32{{2, 2}, {1, 1, 1}}, [][]float32{r.read(r.Param("dropped")), r.read(r.Param("table"))}, "not even decay reaches them")
	})
}

func TestOptimizerStateCanBeReadAndWritten(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{Rule: optim.SGD{LR: 1, Momentum: 0.5}})
		momentum := func() []float32 {
			values := filled(2, nan)
			require.NoError(r.t, r.w().ReadState(r.ctx, values))
			return values
		}
		assert.Equal(r.t, []float32{0, 0}, momentum())
		require.NoError(r.t, r.w().Rows(1, 2).WriteState(r.ctx, 7, []float32{4}))
		r.backward(1, 1)
		r.step()
		r.expect(-1, -3)
		assert.Equal(r.t, []float32{1, 3}, momentum())
		assert.Equal(r.t, 8, r.w().Updates())

		require.NoError(r.t, r.w().WriteState(r.ctx, 0))
		r.backward(1, 1)
		r.step()
		r.expect(-2, -4)

		require.ErrorContains(r.t, r.w().ReadState(r.ctx), `0 kinds of state were given for "w", whose rule keeps ["momentum_buffer"]`)
		require.ErrorContains(r.t, r.w().WriteState(r.ctx, 1, []float32{1}), "the state has 1 elements")
		require.ErrorContains(r.t, r.w().WriteState(r.ctx, -1), "cannot have had -1 updates")
	})
}

func TestOneKindOfStateCanBeWrittenBeforeAnyUpdate(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		r.start(zero.Config{Rule: optim.NewAdam(1)})
		must(r.w().WriteState(r.ctx, 0, nil, []float32{3, 4}))
		must(r.w().WriteState(r.ctx, 0, []float32{1, 2}, nil))
		r.save(dir)
		must(r.w().WriteState(r.ctx, 0))
		r.load(dir)
		m, v := filled(2, nan), filled(2, nan)
		must(r.w().ReadState(r.ctx, m, nil))
		must(r.w().ReadState(r.ctx, nil, v))
		assert.Equal(r.t, [][]float32{{1, 2}, {3, 4}}, [][]float32{m, v})
		assert.Zero(r.t, r.w().Updates())
	})
}

func TestAKeptGradientOutlastsStepsAndChangesOfTheLossScale(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		r.start(zero.Config{KeepGradient: true, LossScale: clip.LossScale{Initial: 2, GrowthInterval: 1}})
		r.backward(2, 4)
		r.step()
		assert.Equal(r.t, []float32{1, 2}, r.grad(r.w()))
		r.save(dir)
		assert.Equal(r.t, []float64{2, 4}, []float64{r.LossScale(), r.ScaleState().Scale})
		r.backward(2, 0)
		require.ErrorContains(r.t, r.Save(r.ctx, dir), "being accumulated")
		r.step()
		r.expect(-3, -4)

		r.ZeroGrad()
		r.backward(8, 0)
		must(r.SetScaleState(clip.ScaleState{Scale: 1}))
		r.step()
		r.expect(-4, -4)
		assert.Equal(r.t, clip.ScaleState{Scale: 2}, r.ScaleState())
		require.ErrorContains(r.t, r.SetScaleState(clip.ScaleState{}), "the loss scale is 0")
	})
}

func TestOneRankCanReadTheGradientWhileTheOthersGoOnToTheStep(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{}, vector("w", 0, 0), vector("unused", 0, 0))
		r.backward(1, 2)
		if r.id() == 0 || r.stage == zero.Stage1 {
			for i, want := range [][]float32{{1, 2}, {0, 0}} {
				values := filled(2, nan)
				must(r.Params()[i].ReadGradAlone(r.ctx, values))
				assert.Equal(r.t, want, values)
			}
		}
		r.step()
		r.expect(-1, -2)
	})
}

func TestEveryRankKnowsWhichParametersHaveAGradient(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{}, vector("w", 0), vector("written", 0), vector("unused", 0))
		have := func() []bool {
			return []bool{r.w().HasGrad(), r.Param("written").HasGrad(), r.Param("unused").HasGrad()}
		}
		must(r.Backward(r.ctx, func(pass *zero.Pass) error {
			if r.id() > 0 {
				return nil
			}
			return pass.Add(r.w(), device.Floats([]float32{1}))
		}))
		must(r.Param("written").WriteGrad(r.ctx, []float32{0}))
		assert.Equal(r.t, []bool{true, true, false}, have())
		must(r.w().ZeroGrad(r.ctx))
		assert.Equal(r.t, []bool{false, true, false}, have())
		r.step()
		assert.Equal(r.t, []bool{false, false, false}, have())
	})
}
