package kernels_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// eachLength calls body with lengths on both sides of every edge that a kernel has, aligned and not.
func eachLength(r *rig, body func(n int)) {
	for _, r.skew = range []int{0, 1} {
		for _, n := range []int{0, 1, 3, 4, 5, 255, 256, 257, 1030, 17000} {
			body(n)
		}
	}
}

func TestCastsHaveTheCPUsBits(t *testing.T) {
	compare(t, exactly, func(r *rig) {
		eachLength(r, func(n int) {
			for _, to := range floatTypes {
				for _, from := range floatTypes {
					r.launch(compute.Convert{Dst: r.blank(to, n), Src: r.awkward(from, n)})
				}
				for _, value := range []float64{0, math.Copysign(0, -1), 0.1} {
					r.launch(compute.Fill{Dst: r.blank(to, n), Value: float32(value)})
				}
			}
		})
		anyBits := func() float32 { return math.Float32frombits(r.random.Uint32()) }
		for _, half := range floatTypes[1:] {
			r.launch(compute.Convert{Dst: r.blank(half, 1<<16), Src: r.drawn(device.Float32, 1<<16, anyBits)})
			master, weights := r.awkward(device.Float32, 1000), r.normal(half, 1000)
			r.launch(compute.Convert{Dst: weights.Slice(0, 500), Src: master.Slice(0, 500)})
			r.launch(compute.Follow{Master: master, Weights: weights})
		}
	})
}

func TestUpdatesHaveTheCPUsBits(t *testing.T) {
	compare(t, exactly, func(r *rig) {
		eachLength(r, func(n int) {
			full := func() device.Buffer { return r.normal(device.Float32, n) }
			for i, weights := range []device.Buffer{{}, r.blank(device.BFloat16, n), r.blank(device.Float16, n)} {
				adam := compute.Adam{
					Master: full(), Grad: r.awkward(device.Float32, n), Mean: full(), Weights: weights,
					Variance: r.drawn(device.Float32, n, r.random.Float32),
					Scale:    0.3, Limit: 0.4, L2: 0.01, Shrink: 0.999, Beta1Complement: 0.1, Beta2: 0.99, Beta2Complement: 0.01,
					InvSqrtCorrection2: 1.7, Eps: 1e-8, StepSize: 0.02,
				}
				r.launch(adam)
				amsgrad := adam
				amsgrad.Master, amsgrad.Mean, amsgrad.Scale = full(), full(), -0.3
				amsgrad.Variance, amsgrad.Peak = r.awkward(device.Float32, n), r.awkward(device.Float32, n)
				if i > 0 {
					amsgrad.Weights = r.blank(weights.DType(), n)
				}
				r.launch(amsgrad)
				sgd := compute.SGD{
					Master: full(), Grad: adam.Grad, Scale: 0.3, Limit: 0.4, L2: 0.01,
					Momentum: 0.9, DampeningComplement: []float32{0.7, 0.7, 1}[i], LR: 0.02, Nesterov: i == 2,
				}
				if i > 0 {
					sgd.Velocity, sgd.Weights = full(), r.blank(weights.DType(), n)
				}
				r.launch(sgd)
			}
		})
	})
}

// quantised returns an operand of a quantised type, from an offset in its first block.
func (r *rig) quantised(t device.DType, offset, n int, draw func() float32) device.Buffer {
	all, err := r.on.Alloc(t, offset+n+guards)
	require.NoError(r.t, err)
	all = all.As(t)
	values := make([]float32, all.Len())
	for i := range values {
		values[i] = draw()
	}
	require.NoError(r.t, all.WriteFloats(values))
	r.blocks = append(r.blocks, all)
	return all.Slice(offset, offset+n)
}

func TestUpdatesIn8BitsHaveTheCPUsBits(t *testing.T) {
	compare(t, exactly, func(r *rig) {
		spread := func() float32 { return float32(r.random.NormFloat64() * math.Pow(0.01, float64(r.random.IntN(4)))) }
		eachLength(r, func(n int) {
			r.launch(compute.Adam8{
				Master: r.normal(device.Float32, n), Grad: r.drawn(device.Float32, n, spread), Weights: r.blank(device.BFloat16, n),
				Mean: r.quantised(device.Mean8, 0, n, spread), Variance: r.quantised(device.Variance8, 0, n, spread),
				Adam8: cpu.Adam8{Limit: 0.4, Beta1: 0.9, Beta2: 0.99, MeanGain: 0.03, RootGain: 0.03, Shrink: 0.999, Eps: 1e-8, StepSize: 0.02, Dither: cpu.Dither(n)},
			})
		})
	})
}

func TestSumsAndTalliesHaveTheCPUsBits(t *testing.T) {
	tallies := map[bool][]*norm.Tally{}
	compare(t, exactly, func(r *rig) {
		next := func() *norm.Tally {
			onCPU := r.on == device.CPU()
			tallies[onCPU] = append(tallies[onCPU], &norm.Tally{Max: 7, Squares: [20]uint64{1}})
			return tallies[onCPU][len(tallies[onCPU])-1]
		}
		anySize := func() float32 { return math.Float32frombits(r.random.Uint32() % (0xff << 23)) }
		eachLength(r, func(n int) {
			srcs := []device.Buffer{r.normal(device.BFloat16, n), r.normal(device.Float32, n), r.awkward(device.Float16, n)}
			for count := range len(srcs) + 1 {
				for _, keep := range []bool{false, true} {
					r.launch(compute.Accumulate{Dst: r.normal(device.Float32, n), Keep: keep, Srcs: srcs[:count], Tally: next()})
				}
			}
			r.launch(compute.Accumulate{Dst: r.normal(device.Float32, n), Keep: true, Srcs: srcs})
			r.launch(compute.MeasureRows{Src: r.drawn(device.Float32, 3*n, anySize), Width: n, Tally: next()})
		})
		r.launch(compute.MeasureRows{Src: r.normal(device.Float32, 1<<17+50), Width: 1, Tally: next()}) // more rows than teams
	})
	for i, want := range tallies[true] {
		if got := tallies[false][i]; want.NonFinite {
			assert.True(t, got.NonFinite)
		} else {
			want.Merge(&norm.Tally{}) // which makes its carries
			assert.Equal(t, want, got)
		}
	}
}
