package compute

import (
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// An axis is count elements that lie stride apart.
type axis struct{ count, stride int }

// offsets lists the places of a lattice that begins at start, with the last axis changing fastest.
func (w *workspace) offsets(start int, axes ...axis) []int {
	size := 1
	for _, a := range axes {
		size *= a.count
	}
	table := w.ints.take(size)
	if size == 0 {
		return table
	}
	table[0] = start
	filled := 1
	for _, a := range slices.Backward(axes) {
		cpu.Extend(table[:filled*a.count], filled, a.stride)
		filled *= a.count
	}
	return table
}

// combine is offsets for three axes, of which the last two are uneven and come as tables.
func (w *workspace) combine(outer axis, middle, inner []int) []int {
	table := w.ints.take(outer.count * len(middle) * len(inner))
	for i, first := range middle {
		for j, offset := range inner {
			table[i*len(inner)+j] = first + offset
		}
	}
	cpu.Extend(table, len(middle)*len(inner), outer.stride)
	return table
}
