package zero

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/compute"
)

// A table says how a sparse tensor's rows are divided: among ranks by their number alone, and each rank's among chunks
// that no other rank has any part of.
type table struct {
	rows, ranks int
	perChunk    int // the same on all ranks
}

func newTable(rows, width, ranks, limit int) table {
	return table{rows, ranks, max(min(limit/width, (rows+ranks-1)/ranks), 1)}
}

func (t table) owned(rank int) chunk.Range {
	first := func(rank int) int { return rank*(t.rows/t.ranks) + min(rank, t.rows%t.ranks) }
	return chunk.Range{Lo: first(rank), Hi: first(rank + 1)}
}

func (t table) owner(row int) int {
	share, longer := t.rows/t.ranks, t.rows%t.ranks
	if row < longer*(share+1) {
		return row / (share + 1)
	}
	return (row - longer) / share
}

// chunks returns the chunks of a rank's rows of a sparse tensor.
func (t *tensor) chunks(rank, class int) (chunks chunk.Layout) {
	for owned := t.owned(rank); owned.Len() > 0; owned.Lo += t.perChunk {
		n := min(owned.Len(), t.perChunk) * t.row
		whole := chunk.Fragment{Range: chunk.Range{Hi: n}, Tensor: t.index, Start: owned.Lo * t.row}
		chunks = append(chunks, chunk.Chunk{Class: class, Len: n, Fragments: []chunk.Fragment{whole}})
	}
	return chunks
}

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

// inChunks calls body on each chunk that has some of the rows, which this rank owns.
func (e *Engine) inChunks(ctx context.Context, t *tensor, p pairing, body func(*store, pairing, *pins) error) error {
	for i, within := range p.split(t.owned(e.group.Rank()).Lo, t.perChunk) {
		s := t.fragments[i].store
		held := e.enter(ctx, s)
		err := held.err
		if err == nil {
			err = cmp.Or(body(s, within, &held), held.err)
		}
		if held.release(); err != nil {
			return err
		}
	}
	return nil
}

// readOwned copies rows that this rank owns to their places in dst.
func (e *Engine) readOwned(ctx context.Context, t *tensor, which planeName, p pairing, dst device.Buffer) error {
	return e.inChunks(ctx, t, p, func(s *store, p pairing, held *pins) error {
		if which == gradPlane {
			return s.sheets.read(e.on, e.work, p, dst)
		}
		if source := held.read(gather{store: s, which: which}.plane()); held.err == nil {
			compute.Launch(e.on, p.out(dst, source.buffer, t.row))
		}
		return nil
	})
}

// addOwned adds to the gradient of rows that this rank owns.
func (e *Engine) addOwned(ctx context.Context, t *tensor, p pairing, grad device.Buffer) error {
	return e.inChunks(ctx, t, p, func(s *store, p pairing, _ *pins) error { return s.sheets.write(e.on, e.work, p, grad, true) })
}

// replaceOwned replaces the master, or the gradient, of those rows of p that this rank owns, with values times a factor.
// All ranks must call it together.
func (e *Engine) replaceOwned(ctx context.Context, p *Param, which planeName, values []float32, factor float64) error {
	t := p.tensor
	return e.agree(ctx, p.eachSlab(values, func(slab *Param, values []float32) error {
		var own pairing
		for place, row := range slab.rows() {
			if t.owner(row) == e.group.Rank() {
				own.add(row, place)
			}
		}
		staging := pins{account: e.work}
		defer staging.release()
		src := staging.stage(e.on, device.Floats(times(values, factor)))
		if staging.err != nil {
			return staging.err
		}
		return e.inChunks(ctx, t, own, func(s *store, own pairing, held *pins) error {
			if which == gradPlane {
				return s.sheets.write(e.on, e.work, own, src, false)
			}
			for _, into := range slices.Compact([]*plane{s.master, s.weights}) {
				if target := held.write(into); held.err == nil {
					compute.Launch(e.on, own.in(target.buffer, src, t.row))
				}
			}
			return nil
		})
	}))
}
