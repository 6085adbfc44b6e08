package kernels_test

import (
	"slices"
	"testing"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// ids are drawn from lo up to hi.
func (r *rig) ids(n, lo, hi int) device.Buffer {
	ids := make([]int32, n)
	for i := range ids {
		ids[i] = int32(lo + r.random.IntN(hi-lo))
	}
	return r.ints(ids...)
}

func TestMovedRowsHaveTheCPUsBits(t *testing.T) {
	const rows = 40
	compare(t, exactly, func(r *rig) {
		for i, shape := range [][2]int{{0, 3}, {3, 0}, {1, 1}, {30, 5}, {100, 130}, {70000, 1}} {
			k, dtype := compute.MoveRows{Width: shape[1]}, floatTypes[i%len(floatTypes)]
			for range shape[0] {
				k.To, k.From = append(k.To, r.random.IntN(rows)), append(k.From, r.random.IntN(rows))
			}
			n := rows * k.Width
			k.Dst = r.normal(dtype, n)
			r.launch(k)
			k.Dst, k.Src = r.normal(device.BFloat16, n), r.awkward(dtype, n)
			r.launch(k)
			k.Dst, k.Src, k.Add = r.normal(device.Float32, n), r.normal(dtype, n), true
			r.launch(k)
		}
	})
}

func TestLookupsHaveTheCPUsBits(t *testing.T) {
	const rows = 50
	compare(t, exactly, func(r *rig) {
		for i, shape := range [][2]int{{0, 3}, {3, 0}, {1, 1}, {16, 5}, {17, 300}, {257, 4}, {4500, 2}} {
			n, width := shape[0], shape[1]
			r.skew = i % 2
			for _, t := range floatTypes {
				var named, places []int32
				for _, place := range r.random.Perm(n)[n/3:] {
					named, places = append(named, r.random.Int32N(rows)), append(places, int32(place))
				}
				slices.Sort(named)
				lookup := compute.Lookup{Rows: r.ints(named...), Places: r.ints(places...), Width: width}
				r.launch(compute.GatherRows{Dst: r.blank(t, n*width), Tile: r.awkward(device.Float32, rows*width), Lookup: lookup})
				r.launch(compute.ScatterRows{Tile: r.blank(t, rows*width), Src: r.normal(t, n*width), Lookup: lookup})
			}
		}
	})
}
