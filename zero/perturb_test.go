package zero_test

import (
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// backwardEach makes a pass that gives the first parameters a gradient each.
func (r *rank) backwardEach(grads ...[]float32) {
	must(r.Backward(r.ctx, func(pass *zero.Pass) error {
		for i, grad := range grads {
			must(pass.Add(r.Params()[i], device.Floats(grad)))
		}
		return nil
	}))
	r.spill()
}

func TestPerturbMovesAlongTheGradient(t *testing.T) {
	everywhere(t, func(r *rank) {
		table := zero.Spec{Name: "table", Shape: []int{3, 1}, Kind: zero.Sparse}
		r.start(zero.Config{LossScale: clip.Static(8)}, vector("a", 0, 6), vector("b", 8), table, vector("unused", 1))
		r.backwardEach([]float32{3, 0}, []float32{-4}, []float32{9, 9, 9})
		norm := r.gradNorm()
		for _, c := range []struct {
			zero.Perturbation
			want []float32
		}{
			{zero.Perturbation{Radius: 0.5}, []float32{0.3, 6, 7.6}},
			{zero.Perturbation{Radius: 0.5, PerTensor: true}, []float32{0.5, 6, 7.5}},
			{zero.Perturbation{Radius: 0.5, Relative: true}, []float32{3, 6, 4}},
			{zero.Perturbation{Radius: 0.5, PerTensor: true, Relative: true}, []float32{3, 6, 4}},
			{zero.Perturbation{Radius: 0.25, Relative: true, Params: []string{"b", "unused"}}, []float32{0, 6, 6}},
		} {
			must(r.Perturb(r.ctx, c.Perturbation))
			r.spill()
			assert.InDeltaSlice(r.t, c.want, append(r.read(r.Param("a")), r.read(r.Param("b"))...), 1e-6, "%+v", c.Perturbation)
			assert.Equal(r.t, []float32{0, 0, 0, 1}, append(r.read(r.Param("table")), r.read(r.Param("unused"))...))
			must(r.Restore(r.ctx))
			r.expect(0, 6)
		}
		assert.Equal(r.t, norm, r.gradNorm())
	})
}

func TestPerturbingChangesNoBitOfTraining(t *testing.T) {
	const n = 5000
	wave := func(phase float64) []float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = float32(math.Sin(phase * float64(i+1)))
		}
		return values
	}
	for _, precision := range []device.DType{device.Float32, device.BFloat16} {
		var seen sync.Map // by the number of ranks
		everywhere(t, func(r *rank) {
			train := func(perturbs bool) (perturbed, final []float32) {
				r.start(zero.Config{Rule: optim.NewAdamW(0.01), Precision: precision}, vector("w", wave(1)...), vector("v", wave(2)...))
				for step := range 2 {
					r.backwardEach(wave(float64(3+step)), wave(7))
					for i := 0; i < 2 && perturbs; i++ {
						must(r.Perturb(r.ctx, zero.Perturbation{Radius: 0.1, Relative: true, Params: []string{"w", "v"}[:i+1]}))
						r.spill()
						perturbed = append(perturbed, r.read(r.w())...)
					}
					must(r.Restore(r.ctx))
					r.step()
				}
				defer func() { must(r.Close(r.ctx)) }()
				return perturbed, slices.Concat(r.master(r.w()), r.read(r.w()), r.master(r.Param("v")))
			}
			_, want := train(false)
			perturbed, got := train(true)
			assert.Equal(r.t, want, got)
			assert.NotEqual(r.t, perturbed[:n], perturbed[n:2*n])
			first, _ := seen.LoadOrStore(r.ranks, perturbed)
			assert.Equal(r.t, first, perturbed)
		})
	}
}

func TestPerturbReachesTheCallersStorage(t *testing.T) {
	for _, precision := range []device.DType{device.Float32, device.BFloat16} {
		require.NoError(t, setup{2, zero.Stage3, "memory"}.run(t, func(r *rank) {
			storage, values := typed([]float32{1, 2}, precision), make([]float32, 2)
			r.start(zero.Config{}, zero.Spec{Name: "w", Shape: []int{2}, Storage: storage})
			r.backward(0, 7)
			must(storage.WriteFloats([]float32{3, 2}))
			must(r.Perturb(r.ctx, zero.Perturbation{Radius: 1}))
			must(storage.ReadFloats(values))
			assert.Equal(t, []float32{3, 3}, values)
			must(r.Restore(r.ctx))
			must(storage.ReadFloats(values))
			assert.Equal(t, []float32{3, 2}, values)
		}))
	}
}

func TestAGradientWithNoDirectionMovesNothing(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.start(zero.Config{}, vector("w", 1, 2))
		for _, v := range []float32{0, float32(math.Inf(1)), float32(math.NaN())} {
			r.backward(v, 0)
			must(r.Perturb(r.ctx, zero.Perturbation{Radius: 1}))
			assert.Equal(r.t, []float32{1, 2}, r.read(r.w()))
			r.ZeroGrad()
			must(r.Restore(r.ctx))
		}
	})
}

func TestMistakesAroundPerturbAreRefused(t *testing.T) {
	withFolder(t, func(r *rank, dir string) {
		r.start(zero.Config{}, vector("w", 1, 2), zero.Spec{Name: "frozen", Frozen: true})
		r.save(dir)
		require.ErrorContains(r.t, r.Perturb(r.ctx, zero.Perturbation{Radius: 1}), "make a backward pass first")
		require.ErrorContains(r.t, r.UseAverage(r.ctx), "set Config.Average")
		r.backward(1, 0)
		require.ErrorContains(r.t, r.Perturb(r.ctx, zero.Perturbation{Radius: math.NaN()}), "Radius is NaN")
		for _, name := range []string{"frozen", "absent"} {
			require.ErrorContains(r.t, r.Perturb(r.ctx, zero.Perturbation{Params: []string{name}}), name)
		}
		if r.ranks > 1 {
			require.Error(r.t, r.Perturb(r.ctx, zero.Perturbation{Radius: float64(r.id())}))
		}
		must(r.Perturb(r.ctx, zero.Perturbation{Radius: 1}))
		_, err := r.Step(r.ctx)
		r.ZeroGrad()
		for _, err := range []error{err, r.Save(r.ctx, dir), r.Load(r.ctx, dir), r.w().WriteMaster(r.ctx, []float32{0, 0})} {
			require.ErrorContains(r.t, err, "call Restore first")
		}
		must(r.Restore(r.ctx))
		r.expect(1, 2)
	})
}

func TestPerturbWithNoRoomChangesNothing(t *testing.T) {
	specs, config := []zero.Spec{vector("w", filled(1<<16, 1)...)}, zero.Config{Rule: optim.NewSGD(1), ChunkBytes: 4 << 10}
	footprint := got(zero.Measure(specs, config, 1))
	config.Memory = got(offload.NewPool(offload.Budget{Host: footprint.Kept() + footprint.Least}))
	defer config.Memory.Close()
	r := &rank{t: t, ctx: t.Context(), Engine: got(zero.New(t.Context(), comm.Single(), specs, config))}
	defer r.Abort()
	r.backward(filled(1<<16, 1)...)
	var small *offload.BudgetError
	require.ErrorAs(t, r.Perturb(r.ctx, zero.Perturbation{Radius: 1}), &small)
	r.step()
	assert.Equal(t, filled(1<<16, 0), r.master(r.w()))
}

func TestTheAverageFollowsTheMasterThroughACheckpoint(t *testing.T) {
	const fine = 1.0 / 1024 // which bfloat16 loses beside 1
	for _, rule := range []optim.Rule{optim.NewSGD(1), optim.Custom{Name: "mine", LR: 1, States: 16, Update: func(p optim.Piece) {
		for i, g := range p.Grad {
			p.Weights[i] -= g
		}
	}}} {
		withFolder(t, func(r *rank, dir string) {
			config := zero.Config{Rule: rule, Average: 0.75, Precision: device.BFloat16}
			specs := []zero.Spec{vector("w", 1, 0), vector("unused", 5), {Name: "table", Shape: []int{3, 1}, Kind: zero.Sparse}}
			r.start(config, specs...)
			r.backward(-fine, -4)
			r.step()
			r.save(dir)
			must(r.Close(r.ctx))
			r.start(config, specs...)
			r.load(dir)
			r.backward(-4*fine, -8)
			r.step()

			must(r.UseAverage(r.ctx))
			assert.Equal(r.t, []float32{1 + 2*fine, 6}, r.master(r.w()))
			r.expect(1, 6)
			assert.Equal(r.t, []float32{5}, r.read(r.Param("unused")))
			must(r.Restore(r.ctx))
			assert.Equal(r.t, []float32{1 + 5*fine, 12}, r.master(r.w()))
		})
	}
}

func TestTheAverageIsExactBesideMomentsOf8Bits(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.start(zero.Config{Rule: optim.NewAdamW8bit(0.1), Average: 0.5}, vector("w", 1, 2))
		var masters [2][]float32
		for i := range masters {
			r.backward(1, -3)
			r.step()
			masters[i] = r.master(r.w())
		}
		must(r.UseAverage(r.ctx))
		r.expect((masters[0][0]+masters[1][0])/2, (masters[0][1]+masters[1][1])/2)
	})
}
