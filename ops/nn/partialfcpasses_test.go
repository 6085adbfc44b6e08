package nn_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
)

func TestPartialFCAccumulatesAndLeavesOtherRowsAlone(t *testing.T) {
	// The rate leaves no room for negatives, or even for the positives.
	newFaceJob(5, 0.1).everywhere(t, func(t *testing.T, j faceJob) {
		j.run(t, func(r faceRank) {
			first, second, rest := facesOf(1, 0, 1), facesOf(2, 1, 4), facesOf(3, 2, 3)
			r.pass(rest, 0)
			velocity, before := gradOf(t, r.engine, centresName), r.master(centresName)
			for i, w := range before {
				velocity[i] += 0.01 * w
			}
			r.step()
			before = r.master(centresName)

			want := make([]float32, len(before))
			for _, batch := range []faceBatch{first, second} {
				r.pass(batch, 0)
				assert.Equal(t, []int{int(batch.Labels[0]), int(batch.Labels[1])}, r.sampled())
				for i, g := range gradOf(t, r.engine, centresName) {
					want[i] += g / 2
				}
				r.engine.ZeroGrad()
			}
			r.pass(first, 0)
			r.pass(second, 0)
			assertAlike(t, want, gradOf(t, r.engine, centresName), 1e-6)
			r.step()
			after := r.master(centresName)
			assert.Equal(t, []int{0, 1, 4}, differingRows(before, after))

			// Rows 2 and 3 now move with the momentum that they had before the step that passed them over.
			r.pass(rest, 0)
			grad := gradOf(t, r.engine, centresName)
			r.step()
			for i := 2 * faceWidth; i < 4*faceWidth; i++ {
				after[i] -= 0.1 * (0.9*velocity[i] + grad[i] + 0.01*after[i])
			}
			assertAlike(t, after, r.master(centresName), 1e-6)
		})
	})
}

func TestPartialFCUnderTwoBackwards(t *testing.T) {
	newFaceJob(30, 0.3).everywhere(t, func(t *testing.T, j faceJob) {
		j.run(t, func(r faceRank) {
			norm := func() float64 {
				norm, err := r.engine.GradNorm(r.ctx)
				require.NoError(t, err)
				return norm
			}
			losses, x := r.losses(facesOf(1, 29, 3, 3, 12), 0)
			loss, options := losses.Sum(), nn.BackwardOptions{Inputs: []*ops.Tensor{x}, Retain: true, InputsOnly: true}
			dx := floats(t, backward(t, r.model, loss, options)[0])
			assert.Zero(t, norm())

			options.InputsOnly = false
			assert.Equal(t, dx, floats(t, backward(t, r.model, loss, options)[0]))
			once, squares := norm(), 0.0
			for _, param := range r.engine.Params() {
				for _, g := range gradOf(t, r.engine, param.Name()) {
					squares += float64(g) * float64(g)
				}
			}
			assert.InEpsilon(t, math.Sqrt(squares), once, 1e-6, "each centre counts once")
			backward(t, r.model, loss, options)
			assert.InEpsilon(t, 2*once, norm(), 1e-6)
			r.engine.ZeroGrad()
			backward(t, r.model, loss, nn.BackwardOptions{})
			assert.Equal(t, once, r.step().GradNorm)
		})
	})
}

func TestPartialFCResumesOnOtherRanks(t *testing.T) {
	j, dir := newFaceJob(11, 1), t.TempDir()
	j.on = devicetest.CPU(t)
	// With no gradient, a step moves each centre by its momentum and its decay, and so shows both.
	centresAndMomenta := func(r faceRank) [][]float32 {
		centres := r.master(centresName)
		require.NoError(t, r.engine.Param(centresName).WriteGrad(r.ctx, make([]float32, len(centres))))
		r.step()
		return [][]float32{centres, r.master(centresName)}
	}
	var want [][]float32
	j.ranks = 4
	j.run(t, func(r faceRank) {
		r.pass(facesOf(uint64(r.group.Rank()), 0, 10), 0)
		r.step()
		require.NoError(t, r.engine.Save(r.ctx, dir))
		if state := centresAndMomenta(r); r.group.Rank() == 0 {
			want = state
		}
	})
	j.ranks = 3
	j.run(t, func(r faceRank) {
		require.NoError(t, r.engine.Load(r.ctx, dir))
		assert.Equal(t, want, centresAndMomenta(r))
	})
}

func TestPartialFCHasTheSameBitsInAnyMemory(t *testing.T) {
	j := newFaceJob(4000, 0.7) // several tiles on each of one or two ranks
	j.config.Clip, j.config.ChunkBytes = clip.ByNorm(1), 8<<10
	train := func(t *testing.T, j faceJob) (outcome [][]float32, written int64) {
		written = j.run(t, func(r faceRank) {
			var seen [][]float32
			for step := range uint64(2) {
				seen = append(seen, r.pass(facesOf(step, 2999, 0, 1500), 2*step), r.pass(facesOf(9, 0, 17), 2*step+1))
				seen = append(seen, []float32{float32(r.step().GradNorm)})
			}
			if r.group.Rank() == 0 {
				outcome = slices.Concat(seen, [][]float32{r.master("fc1.weight"), r.master(centresName)})
			}
		})
		return outcome, written
	}
	type kind struct {
		ranks int
		gpu   bool
	}
	var last kind
	var want [][]float32
	j.everywhere(t, func(t *testing.T, j faceJob) {
		if key := (kind{j.ranks, j.gpu}); key != last {
			roomy := j
			roomy.config.ChunkBytes, roomy.disk = 1<<20, false
			want, _ = train(t, roomy)
			last = key
		}
		got, written := train(t, j)
		assert.True(t, slices.EqualFunc(want, got, slices.Equal))
		assert.Equal(t, j.disk, written > 0)
	})
}
