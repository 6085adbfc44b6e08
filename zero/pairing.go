package zero

import (
	"iter"
	"maps"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A pairing matches rows that the engine keeps with their places in a buffer.
type pairing struct{ rows, places []int }

func (p *pairing) add(row, place int) {
	p.rows, p.places = append(p.rows, row), append(p.places, place)
}

// inOrder pairs rows with the places 0, 1 and so on.
func inOrder(rows []int) (p pairing) {
	for place, row := range rows {
		p.add(row, place)
	}
	return p
}

// split yields the pairs of each page that has any, when pages of so many rows follow each other from the first row on.
// Their rows count from the start of the page, and keep their order.
func (p pairing) split(first, perPage int) iter.Seq2[int, pairing] {
	pages := map[int]*pairing{}
	for i, row := range p.rows {
		page := (row - first) / perPage
		if pages[page] == nil {
			pages[page] = &pairing{}
		}
		pages[page].add((row-first)%perPage, p.places[i])
	}
	return func(yield func(int, pairing) bool) {
		for _, page := range slices.Sorted(maps.Keys(pages)) {
			if !yield(page, *pages[page]) {
				return
			}
		}
	}
}

// out returns the kernel that copies the rows of a page to their places.
func (p pairing) out(buffer, page device.Buffer, width int) compute.MoveRows {
	return compute.MoveRows{Dst: buffer, To: p.places, Src: page, From: p.rows, Width: width}
}

// in returns the kernel that copies them from their places.
func (p pairing) in(page, buffer device.Buffer, width int) compute.MoveRows {
	return compute.MoveRows{Dst: page, To: p.rows, Src: buffer, From: p.places, Width: width}
}
