package kernels_test

import (
	"testing"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/random"
)

func TestMapsAreTheCPUs(t *testing.T) {
	each := func(r *rig, first, last compute.MapFunc) {
		for f := first; f <= last; f++ {
			for _, dtype := range floatTypes {
				r.skew = int(f) % 2
				for _, n := range []int{0, 3, 2050} {
					k := compute.Map{Func: f, Dst: r.blank(dtype, n), Alpha: -0.5, Beta: 0.75}
					k.A, k.B, k.C = r.awkward(dtype, n), r.awkward(dtype, n), r.awkward(device.Float32, n)
					r.launch(k)
				}
			}
			wide := r.drawn(device.Float32, 500, func() float32 { return 40*r.random.Float32() - 20 })
			r.launch(compute.Map{Func: f, Dst: r.blank(device.Float32, 500), A: wide, B: wide, C: wide})
		}
	}
	compare(t, exactly, func(r *rig) {
		each(r, compute.MapAdd, compute.MapLerp)
		x := r.normal(device.BFloat16, 1030)
		r.launch(compute.Map{Func: compute.MapScale, Dst: x, A: x, Alpha: 3})
	})
	compare(t, 1e-5, func(r *rig) { each(r, compute.MapExp, compute.MapSwiGLUGrad) })
}

func TestDropoutHasTheCPUsDraws(t *testing.T) {
	compare(t, exactly, func(r *rig) {
		eachLength(r, func(n int) {
			for i, p := range []float32{0, 0.3, 1} {
				draws := random.New(uint64(n), "dropout")
				r.launch(compute.Dropout{Dst: r.blank(floatTypes[i], n), Src: r.awkward(floatTypes[i], n), P: p, Draws: draws})
			}
		})
	})
}

func TestRotaryIsTheCPUs(t *testing.T) {
	compare(t, 2e-6, func(r *rig) {
		for _, shape := range [][4]int{{0, 2, 2, 2}, {2, 5, 3, 1}, {3, 7, 2, 17}, {1, 3000, 1, 2}} {
			k := compute.Rotary{Angles: r.normal(device.Float32, shape[0]*shape[1]*2*shape[3]), Heads: shape[2], Dim: 2 * shape[3]}
			n := k.Angles.Len() * k.Heads
			for i, dtype := range floatTypes {
				k.Y, k.X, k.Back = r.blank(dtype, n), r.normal(dtype, n), i == 1
				r.launch(k)
			}
		}
	})
}
