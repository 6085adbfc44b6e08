package zero_test

import (
	"context"
	"math"
	"math/rand/v2"
	"path"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// A tableScript trains a sparse table beside a dense vector, with other rows on each rank.
type tableScript struct {
	ranks, rows, width int
	stage              zero.Stage
	precision          device.DType
	steps              []tableStep
}

type tableStep struct {
	adds         [][]rowValues // by rank
	master, grad rowValues     // written after the adds
}

type rowValues struct {
	rows   []int
	values []float32
}

var tableRule = optim.SGD{LR: 0.5, Momentum: 0.9, WeightDecay: 0.1}

func drawTableScript(random *rand.Rand) *tableScript {
	s := &tableScript{
		ranks: 1 + random.IntN(4), rows: 1 + random.IntN(40), width: []int{1, 3, 100, 300}[random.IntN(4)],
		stage: zero.Stage(1 + random.IntN(3)), precision: []device.DType{device.Float32, device.BFloat16}[random.IntN(2)],
	}
	draw := func(most int) (v rowValues) {
		for range random.IntN(most) {
			v.rows = append(v.rows, random.IntN(s.rows))
			for range s.width {
				v.values = append(v.values, float32(random.NormFloat64()))
			}
		}
		return v
	}
	for range 3 {
		step := tableStep{adds: make([][]rowValues, s.ranks), master: draw(3), grad: draw(3)}
		for rank := range step.adds {
			for range random.IntN(3) {
				step.adds[rank] = append(step.adds[rank], draw(30))
			}
		}
		s.steps = append(s.steps, step)
	}
	return s
}

// reference returns each step's gradient, norm and masters, in float64.
func (s *tableScript) reference() (trace []float64) {
	master, velocity := make([]float64, s.rows*s.width), make([]float64, s.rows*s.width)
	for i := range master {
		master[i] = float64(i / s.width)
	}
	for _, step := range s.steps {
		grad, touched := make([]float64, len(master)), map[int]bool{}
		each := func(v rowValues, f func(at int, value float64)) {
			for i, value := range v.values {
				f(v.rows[i/s.width]*s.width+i%s.width, float64(value))
			}
		}
		for _, adds := range step.adds {
			for _, add := range adds {
				each(add, func(at int, v float64) { grad[at], touched[at] = grad[at]+v/float64(s.ranks), true })
			}
		}
		each(step.master, func(at int, v float64) { master[at] = v })
		each(step.grad, func(at int, v float64) { grad[at], touched[at] = v, true })
		squares := 1.0 // the dense vector's
		for _, g := range grad {
			squares += g * g
		}
		for at := range touched {
			velocity[at] = tableRule.Momentum*velocity[at] + grad[at]/(math.Sqrt(squares)+1e-6) + tableRule.WeightDecay*master[at]
			master[at] -= tableRule.LR * velocity[at]
		}
		trace = append(append(append(trace, grad...), math.Sqrt(squares)), master...)
	}
	return trace
}

// play returns what reference does, as the last rank sees it. If it is tight, the device has the least budget, and any host below it half of that.
func (s *tableScript) play(t *testing.T, on device.Device, chunkBytes int64, tight bool) (trace []float64, stats offload.Stats) {
	specs := []zero.Spec{table(s.rows, s.width), vector("w", 0)}
	config := zero.Config{Rule: tableRule, Clip: clip.ByNorm(1), Stage: s.stage, Precision: s.precision, ChunkBytes: chunkBytes}
	budget := offload.Budget{On: on, Dir: t.TempDir()}
	if tight {
		if budget.Host = got(zero.Measure(specs, config, s.ranks)).Least * int64(s.ranks); on != on.Host() {
			budget.Device, budget.Host = budget.Host, budget.Host/2
		}
	}
	config.Memory = got(offload.NewPool(budget))
	require.NoError(t, comm.Run(deadline(t), s.ranks, func(ctx context.Context, group comm.Group) error {
		r := &rank{Engine: got(zero.New(ctx, group, specs, config)), t: t, ctx: ctx, group: group}
		defer r.Abort()
		var seen []float64
		for _, step := range s.steps {
			seen = append(seen, r.playTableStep(step)...)
		}
		if r.id() == s.ranks-1 {
			trace = seen
		}
		return r.Close(ctx)
	}))
	stats = config.Memory.Stats()
	require.True(t, empties(config.Memory))
	require.NoError(t, config.Memory.Close())
	return trace, stats
}

func (r *rank) playTableStep(step tableStep) (trace []float64) {
	record := func(values []float32) {
		for _, v := range values {
			trace = append(trace, float64(v))
		}
	}
	require.NoError(r.t, r.Backward(r.ctx, func(pass *zero.Pass) error {
		for _, add := range step.adds[r.id()] {
			for _, slab := range r.w().Pick(add.rows).Slabs() {
				require.InDeltaSlice(r.t, r.master(slab), r.read(slab), 0.13, "a lease shows the rounded master")
			}
			pass.Fail(pass.Add(r.w().Pick(add.rows), device.Floats(add.values)))
		}
		return pass.Add(r.Param("w"), device.Floats([]float32{1}))
	}))
	require.NoError(r.t, r.w().Pick(step.master.rows).WriteMaster(r.ctx, step.master.values))
	require.NoError(r.t, r.w().Pick(step.grad.rows).WriteGrad(r.ctx, step.grad.values))
	record(r.grad(r.w()))
	trace = append(trace, r.step().GradNorm)
	record(r.master(r.w()))
	return trace
}

func TestRandomSparseScripts(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		random, moved := rand.New(rand.NewPCG(1, 1)), spills{}
		scripts := map[string]int{"cpu": 30, "opaque": 15, "cuda": 4}[path.Base(t.Name())]
		for i := range scripts {
			s := drawTableScript(random)
			plain, _ := s.play(t, on, 0, false)
			for k, want := range s.reference() {
				if !(math.Abs(plain[k]-want) <= 5e-6*max(1, math.Abs(want))) {
					t.Fatalf("script %d: value %d is %v, but the reference has %v", i, k, plain[k], want)
				}
			}
			other, stats := s.play(t, on, []int64{1, 5000}[random.IntN(2)], true)
			require.True(t, sameBits(plain, other), "script %d: memory settings changed the bits", i)
			moved.count(stats)
		}
		t.Log(moved)
		require.Greater(t, moved.offDisk, scripts/8, "too few runs reached the disk")
	})
}
