package chunk

import (
	"iter"
	"maps"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A RowMap pairs rows of a table with their places in a buffer.
type RowMap struct{ Rows, Places []int }

// InOrder pairs rows with the places 0, 1 and so on.
func InOrder(rows []int) (m RowMap) {
	for place, row := range rows {
		m.Add(row, place)
	}
	return m
}

// Add appends a pair.
func (m *RowMap) Add(row, place int) { m.Rows, m.Places = append(m.Rows, row), append(m.Places, place) }

// Split yields the pairs of each page that has any, when pages of so many rows follow each other from the first row on.
// Their rows count from the start of the page, and keep their order.
func (m RowMap) Split(first, perPage int) iter.Seq2[int, RowMap] {
	pages := map[int]*RowMap{}
	for i, row := range m.Rows {
		page := (row - first) / perPage
		if pages[page] == nil {
			pages[page] = &RowMap{}
		}
		pages[page].Add((row-first)%perPage, m.Places[i])
	}
	return func(yield func(int, RowMap) bool) {
		for _, page := range slices.Sorted(maps.Keys(pages)) {
			if !yield(page, *pages[page]) {
				return
			}
		}
	}
}

// Gather copies rows of a table to their places in dst, on dst's device. An empty table gives zeros.
func (m RowMap) Gather(dst, table device.Buffer, width int) {
	compute.Launch(dst.Device(), compute.MoveRows{Dst: dst, To: m.Places, Src: table, From: m.Rows, Width: width})
}

// Scatter copies, or adds, rows from their places in src to a table, on the table's device.
func (m RowMap) Scatter(table, src device.Buffer, width int, add bool) {
	compute.Launch(table.Device(), compute.MoveRows{Dst: table, To: m.Rows, Src: src, From: m.Places, Width: width, Add: add})
}
