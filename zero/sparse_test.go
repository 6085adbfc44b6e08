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

// table returns the spec of a sparse parameter whose every value is the number of its row.
func table(rows, width int) zero.Spec {
	return zero.Spec{Name: "table", Kind: zero.Sparse, Shape: []int{rows, width}, Init: func(dst []float32, offset int) error {
		for i := range dst {
			dst[i] = float32((offset + i) / width)
		}
		return nil
	}}
}

// addRows makes a pass that adds grad to rows of the first parameter.
func (r *rank) addRows(rows []int, grad ...float32) {
	require.NoError(r.t, r.Backward(r.ctx, func(pass *zero.Pass) error { return pass.Add(r.w().Pick(rows), device.Floats(grad)) }))
	r.spill()
}

func TestRanksOwnRunsOfRows(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		r.start(zero.Config{}, table(5, 1), vector("w", 1))
		lo, hi := r.w().Owned()
		assert.Equal(r.t, [][2]int{{0, 2}, {2, 4}, {4, 5}}[r.id()], [2]int{lo, hi})
		lo, hi = r.Param("w").Owned()
		assert.Equal(r.t, lo, hi)
		assert.Equal(r.t, []float32{0, 2}, r.read(r.w().Pick([]int{4, 0, 2, 0}).Rows(1, 4).Pick([]int{2, 1})))
	})
}

func TestOnlyRowsWithAGradientChange(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{Rule: optim.SGD{LR: 1, Momentum: 0.5, WeightDecay: 0.25}}, table(5, 1))
		r.addRows([]int{0, 1}, 1, 2)
		r.addRows([]int{1, 4}, 2, 8)
		assert.Equal(r.t, []float32{1, 4, 0, 0, 8}, r.grad(r.w()))
		assert.InDelta(r.t, 9, r.step().GradNorm, 1e-12)
		assert.Equal(r.t, []float32{-1, -3.25, 2, 3, -5}, r.read(r.w()))

		r.addRows([]int{2}, 0)
		r.step()
		assert.Equal(r.t, []float32{-1, -3.25, 1.5, 3, -5}, r.read(r.w()), "momentum and decay reach row 2 alone")

		r.addRows([]int{4}, 0)
		r.step()
		assert.Equal(r.t, []float32{-5 - (4.5 - 1.25)}, r.read(r.w().Rows(4, 5)), "row 4's momentum has waited for it")
	})
}

func TestASparseGradientFollowsTheContract(t *testing.T) {
	everywhere(t, func(r *rank) {
		r.start(zero.Config{Clip: clip.ByNorm(1)}, table(2, 1), vector("w", 0))
		r.addRows([]int{1}, 100)
		assert.InDelta(r.t, 100, r.gradNorm(), 1e-12)
		r.ZeroGrad()
		r.addRows([]int{0, 0}, 5, -2)
		require.NoError(r.t, r.Backward(r.ctx, func(pass *zero.Pass) error { return pass.Add(r.Param("w"), device.Floats([]float32{4})) }))
		assert.InDelta(r.t, 5, r.step().GradNorm, 1e-12)
		r.expect(-0.6, 1)

		r.addRows([]int{0, 1}, 1, float32(math.Inf(1)))
		assert.Equal(r.t, "table", r.step().NonFinite)
		r.expect(-0.6, 1)
	})
}

func TestTheNormFollowsManySmallAdds(t *testing.T) {
	onRanks(t, 1, func(r *rank) {
		r.start(zero.Config{}, table(300, 1))
		require.NoError(r.t, r.Backward(r.ctx, func(pass *zero.Pass) error {
			for row := range 144 {
				pass.Fail(pass.Add(r.w().Pick([]int{2 * row}), device.Floats([]float32{1})))
			}
			return nil
		}))
		r.spill()
		assert.Equal(r.t, 12.0, r.gradNorm())
		r.addRows([]int{0}, 50)
		r.addRows([]int{0, 1}, -51, 1)
		result := r.step()
		assert.Equal(r.t, [2]float64{12, 1}, [2]float64{result.GradNorm, result.GradMax})
	})
}

func TestAFailedSparseUpdateReachesEveryRank(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		r.start(zero.Config{Rule: optim.Custom{Name: "faulty", LR: 1, Update: func(optim.Piece) { panic("boom") }}}, table(3, 1))
		r.addRows([]int{1}, 1)
		_, err := r.Step(r.ctx)
		if err == nil { // on disk, the update waits for the row's next use
			err = r.w().Pick([]int{1}).ReadMaster(r.ctx, make([]float32, 1))
		}
		assert.ErrorContains(r.t, err, "boom")
		if r.id() != 1 {
			r.blames(err, 1, "boom")
		}
		assert.NoError(r.t, r.group.Sum(r.ctx, nil), "the group outlives the engine")
	})
}

func TestRowsThatCannotBePicked(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		frozen := table(3, 2)
		frozen.Name, frozen.Frozen, frozen.Precision = "frozen", true, device.BFloat16
		r.start(zero.Config{}, table(3, 2), vector("w", 0), frozen)
		assert.ErrorContains(r.t, r.w().Pick([]int{0, 3}).Err(), `"table" has no row 3`)
		assert.ErrorContains(r.t, r.w().Pick([]int{-1}).Rows(0, 1).Err(), `"table" has no row -1`)
		assert.ErrorContains(r.t, r.Param("w").Pick([]int{0}).Err(), `"w" is not sparse`)
		assert.ErrorContains(r.t, r.Param("none").Pick(nil).Err(), `no parameter "none"`)
		assert.ErrorContains(r.t, r.w().Pick([]int{r.id()}).WriteMaster(r.ctx, []float32{1, 2}), "ranks differ")
		assert.Equal(r.t, []float32{2, 2, 0, 0}, r.master(r.Param("frozen").Pick([]int{2, 0})))
		assert.Empty(r.t, r.read(r.w().Pick(nil)))

		for _, shape := range [][]int{nil, {3, 0}} {
			_, err := zero.New(r.ctx, r.group, []zero.Spec{{Name: "t", Kind: zero.Sparse, Shape: shape}}, r.configure(zero.Config{}))
			assert.ErrorContains(r.t, err, "rows of one or more elements")
		}
	})
}
