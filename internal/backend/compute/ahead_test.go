package compute

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

func TestAddressesListTheLinesOfABox(t *testing.T) {
	const samples, channels, side, line = 3, 32, 16, 4 * lineFloats
	w := new(workspace)
	values := w.zeros(samples * channels * side * side) // which start on a line
	start := int(uintptr(device.Floats(values).UnsafePointer()))
	for _, last := range []bool{false, true} {
		g := newImages(device.Floats(values), samples, channels, side, side, last)
		for _, b := range []box{g.bounds(), {span{1, 3}, span{16, 32}, span{-1, 5}, span{-1, 17}}, {}} {
			var want, got []int
			v := w.open(g, g.clip(b))
			m := w.pixels(v)
			for _, row := range m.Rows {
				for _, col := range m.Cols {
					want = append(want, (len(values)-len(v.data)+row+col)/lineFloats)
				}
			}
			for _, address := range w.addresses(g, b) {
				got = append(got, (address-start)/line)
			}
			slices.Sort(want)
			require.Equal(t, slices.Compact(want), got)
		}
	}
}
