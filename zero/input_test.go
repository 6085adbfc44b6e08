package zero_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func TestEveryBadSettingIsNamed(t *testing.T) {
	_, err := zero.New(t.Context(), comm.Single(), []zero.Spec{{Name: "w"}}, zero.Config{
		Rule:       optim.AdamW{LR: -1, Beta1: 1},
		Groups:     map[string]optim.Rule{"a": optim.SGD{Nesterov: true}, "b": &optim.SGD{}, "c": optim.Custom{States: 99}},
		Clip:       clip.ByNorm(math.NaN()),
		LossScale:  clip.LossScale{Hysteresis: 2},
		Stage:      7,
		Precision:  device.Int32,
		ChunkBytes: -1,
	})
	for _, want := range []string{
		"LR is -1", "Beta1 is 1", "Eps is 0", `Groups["a"]: Momentum is 0`, "*optim.SGD is not a rule", "States is 99",
		"by norm NaN", "GrowthInterval is 0", "Stage is 7", "Precision is int32", "ChunkBytes is -1",
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestBadSpecs(t *testing.T) {
	for want, specs := range map[string][]zero.Spec{
		"the number of parameters is 0":    {},
		`parameter 1 ("w"): Name is "w"`:   {{Name: "w"}, {Name: "w"}},
		`Name is ""`:                       {{}},
		"Shape is [2 -1]":                  {{Name: "w", Shape: []int{2, -1}}},
		"Shape is [4294967296 4294967296]": {{Name: "w", Shape: []int{1 << 32, 1 << 32}}},
		"raise ChunkBytes":                 {{Name: "w", Shape: []int{1 << 22, 1 << 22}}},
		"Shape is [0 4611686018427387904]": {{Name: "w", Shape: []int{0, 1 << 62}, Kind: zero.Sparse}},
		`Group is "head"`:                  {{Name: "w", Group: "head"}},
		"Precision is byte":                {{Name: "w", Precision: device.Byte}},
	} {
		_, err := zero.New(t.Context(), comm.Single(), specs, zero.Config{Rule: optim.NewSGD(1)})
		assert.ErrorContains(t, err, want)
	}
	_, err := zero.New(t.Context(), comm.Single(), []zero.Spec{{Name: "w"}}, zero.Config{})
	require.ErrorContains(t, err, "Config.Rule is <nil>")
	_, err = zero.New(t.Context(), comm.Group{}, []zero.Spec{{Name: "w"}}, zero.Config{})
	require.ErrorContains(t, err, "the group is not set")
}

func TestRefusedGradientChangesNothing(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		other := new(*r)
		r.start(zero.Config{}, vector("w", 0, 0), zero.Spec{Name: "ice", Shape: []int{2}, Frozen: true})
		other.start(zero.Config{})
		defer other.Abort()
		two := device.Floats([]float32{1, 2})
		var ended *zero.Pass
		require.NoError(r.t, r.Backward(r.ctx, func(pass *zero.Pass) error {
			refused := func(p *zero.Param, grad device.Buffer, want string) {
				assert.ErrorContains(r.t, pass.Add(p, grad), want)
			}
			refused(r.w(), device.Floats(make([]float32, 3)), `the gradient has 3 elements, but "w" has 2`)
			refused(r.w(), device.Buffer{}, "the gradient has 0 elements")
			refused(r.w(), device.Ints([]int32{1, 2}), "is int32")
			refused(r.w().Rows(1, 3), two, `"w" has no rows 1 to 3`)
			refused(r.Param("ice"), two, `"ice" is frozen`)
			refused(r.Param("missing"), two, `no parameter "missing"`)
			refused(nil, two, "nil")
			refused(other.w(), two, "another engine")
			_, err := r.Begin(r.ctx)
			assert.ErrorContains(r.t, err, "already open")
			assert.ErrorContains(r.t, r.stepError(), "still open")

			loan, err := pass.Borrow(r.w())
			require.NoError(r.t, err)
			refused(r.w(), two, "on loan")
			require.NoError(r.t, device.Copy(loan.Buffer(), two))
			require.NoError(r.t, loan.Commit())
			assert.ErrorContains(r.t, loan.Commit(), "is over")
			ended = pass
			return nil
		}))
		assert.ErrorContains(r.t, ended.Add(r.w(), two), "has ended")
		assert.ErrorContains(r.t, ended.End(r.ctx), "has ended")
		r.step()
		r.expect(-1, -2)
		require.NoError(r.t, other.Close(r.ctx))
	})
}

func TestBadRatesLoseNoGradient(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		factor := math.NaN()
		r.start(zero.Config{Schedule: func(int) float64 { return factor }})
		require.ErrorContains(r.t, r.SetLR("", -1), "the learning rate is -1")
		require.ErrorContains(r.t, r.SetLR("head", 1), `the group is "head"`)
		r.backward(1, 2)
		require.ErrorContains(r.t, r.stepError(), "the schedule's factor at step 0 is NaN")
		require.ErrorContains(r.t, r.SetLR("", 1e39), "the learning rate is 1e+39")
		factor = 1e39
		require.ErrorContains(r.t, r.stepError(), `the scheduled rate of group "" is 1e+39`)
		factor = 1
		r.step()
		r.expect(-1, -2)
	})
}

func TestRuleMustFitInFloat32(t *testing.T) {
	for want, rule := range map[string]optim.Rule{
		"LR is 1e+39":          optim.NewSGD(1e39),
		"LR is 1e+38":          optim.NewAdam(1e38), // whose first step is ten times that
		"LR is 1e+30":          optim.AdamW{LR: 1e30, Eps: 1, WeightDecay: 1e10},
		"Momentum is 1e+39":    optim.SGD{Momentum: 1e39},
		"WeightDecay is 1e+39": optim.Adam{Eps: 1, WeightDecay: 1e39},
	} {
		_, err := zero.Measure([]zero.Spec{{Name: "w"}}, zero.Config{Rule: rule}, 1)
		assert.ErrorContains(t, err, want)
	}
}

func TestCountsAddUpBeyondAnInt(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.start(zero.Config{})
		for range 2 {
			require.NoError(r.t, r.Backward(r.ctx, func(pass *zero.Pass) error {
				pass.Count(1 << 62)
				pass.Count(1 << 62)
				return pass.Add(r.w(), device.Floats([]float32{1 << 63, 1 << 64}))
			}))
		}
		r.step()
		r.expect(-1, -2)
	})
}

func TestModelWithNoPoolMustFitInTheMachine(t *testing.T) {
	start := func(ranks int, spec zero.Spec) error {
		return comm.Run(deadline(t), ranks, func(ctx context.Context, group comm.Group) error {
			engine, err := zero.New(ctx, group, []zero.Spec{spec}, zero.Config{Rule: optim.NewAdam(1)})
			if err != nil {
				return err
			}
			return engine.Close(ctx)
		})
	}
	const refusal = "set Config.Memory to a pool"
	zero.SetMemoryCapacity(t, 8<<20)
	spec := zero.Spec{Name: "w", Shape: []int{1 << 10, 1 << 10}} // 16 MiB, with its gradient and state
	assert.ErrorContains(t, start(1, spec), refusal)
	assert.ErrorContains(t, start(4, spec), refusal, "each rank's shards would fit")
	spec.Kind = zero.Sparse
	assert.NoError(t, start(1, spec), "rows that are never trained have no state")
}

func TestCloseReportsALeaseStillHeld(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.start(zero.Config{})
		lease, err := r.w().Acquire(r.ctx)
		require.NoError(r.t, err)
		defer lease.Release()
		require.ErrorContains(r.t, r.Close(r.ctx), "1 leases held")
		require.ErrorIs(r.t, r.stepError(), zero.ErrClosed)
	})
}
