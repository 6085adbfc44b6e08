package kernels_test

import (
	"math"
	"testing"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu/kernels"
)

// eachMatrix calls body with rows that take a warp, several, a whole block and several blocks, of each type.
func eachMatrix(r *rig, body func(t device.DType, rows, width int)) {
	for i, shape := range [][2]int{{0, 3}, {1, 1}, {70, 3}, {5, 130}, {3, 1601}, {2, 33001}} {
		for j, t := range floatTypes {
			r.skew = (i + j) % 2
			body(t, shape[0], shape[1])
		}
	}
}

// coarse has values that tie often, and whose sums are exact.
func (r *rig) coarse(t device.DType, n int) device.Buffer {
	return r.drawn(t, n, func() float32 { return float32(r.random.IntN(9) - 4) })
}

func (r *rig) blankInts(n int) device.Buffer { return r.ints(make([]int32, n)...) }

func TestReductionsOfEachRowAreTheCPUs(t *testing.T) {
	compare(t, exactly, func(r *rig) {
		eachMatrix(r, func(t device.DType, rows, width int) {
			coarse, awkward := r.coarse(t, rows*width), r.awkward(t, rows*width)
			r.launch(compute.SumEachRow{Dst: r.blank(t, rows), Src: coarse, Divisor: width})
			r.launch(compute.FillEachRow{Dst: r.blank(t, rows*width), Src: r.awkward(t, rows), Divisor: width})
			r.launch(compute.ArgMax{Dst: r.blankInts(rows), Src: coarse})
			r.launch(compute.ArgMax{Dst: r.blankInts(rows), Src: awkward})
			places := make([]int32, rows)
			for i := range places {
				places[i] = r.random.Int32N(int32(width))
			}
			r.launch(compute.Pick{Dst: r.blank(t, rows), Src: awkward, Places: r.ints(places...)})
			r.launch(compute.PickGrad{Dst: r.blank(t, rows*width), Src: r.awkward(t, rows), Places: r.ints(places...)})
			turned := []compute.Axis{{Len: width, DstStep: rows, SrcStep: 1}, {Len: rows, DstStep: 1, SrcStep: width}}
			r.launch(compute.Strided{Dst: r.blank(device.Float32, rows*width), Src: awkward, Axes: turned, Inner: 1})
			r.launch(compute.Strided{Dst: r.blank(t, rows*width), Src: r.awkward(t, width), Axes: []compute.Axis{{Len: rows, DstStep: width}}, Inner: width})
		})
		inf, minusZero := float32(math.Inf(1)), float32(math.Copysign(0, -1))
		edges := r.values(device.Float32, -1, minusZero, 0, -inf, -inf, -inf, -3, -2, -4, 1e30, 1, inf, inf, -inf, 0)
		r.launch(compute.ArgMax{Dst: r.blankInts(5), Src: edges})
		r.launch(compute.SumEachRow{Dst: r.blank(device.Float32, 5), Src: edges, Divisor: 1})
		for divisor := range 2 {
			r.launch(compute.SumEachRow{Dst: r.blank(device.Float32, 2), Src: r.blank(device.Float32, 0), Divisor: divisor})
		}
	})
}

func TestSumRowsIsTheCPUs(t *testing.T) {
	defer func(most int) { *kernels.MostSlabSums = most }(*kernels.MostSlabSums)
	*kernels.MostSlabSums = 600 // so that the widest goes in three pieces
	compare(t, exactly, func(r *rig) {
		for i, shape := range [][2]int{{0, 5}, {100, 0}, {1, 300}, {64, 7}, {65, 33}, {4200, 9}, {70, 700}} {
			rows, cols := shape[0], shape[1]
			r.skew = i % 2
			for _, t := range floatTypes {
				r.launch(compute.SumRows{Dst: r.blank(t, cols), Src: r.coarse(t, rows*cols), Rows: rows, Cols: cols})
			}
		}
	})
}

func TestUnitRowsAreTheCPUs(t *testing.T) {
	compare(t, 1e-5, func(r *rig) {
		eachMatrix(r, func(t device.DType, rows, width int) {
			n := rows * width
			r.launch(compute.UnitRows{Dst: r.blank(t, n), Factors: r.blank(device.Float32, rows), Src: r.normal(t, n)})
			unit := r.drawn(t, n, func() float32 { return float32(r.random.NormFloat64() / math.Sqrt(float64(width))) })
			r.launch(compute.UnitRowsGrad{DSrc: r.blank(t, n), DDst: r.normal(t, n), Dst: unit, Factors: r.normal(device.Float32, rows)})
		})
		edges := r.values(device.Float32, 0, 0, 1e-13, 0, 1e-11, 0, 1e30, 1e30, float32(math.NaN()), 1, float32(math.Inf(1)), 1)
		r.launch(compute.UnitRows{Dst: r.blank(device.Float32, 12), Factors: r.blank(device.Float32, 6), Src: edges})
	})
}
