package engine

import (
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
)

// MaxElements limits all of an engine's parameters together: 17 trillion, so that no count of bytes overflows.
const MaxElements = 1 << 44

// maxChunks bounds the bookkeeping, which lies outside the budget. At the default size they hold 8 trillion elements.
const maxChunks = 1 << 20

// worthMoving is a number of elements beside which the fixed cost of a transfer is small.
const worthMoving = 64 << 10

// A Layout places an engine's tensors in chunks, and says what one rank holds of each. It depends on the settings and
// the number of ranks, and never on a budget, since ranks may have different ones.
type Layout struct {
	chunk.Sharding
	Tensors []*Tensor
	// Chunks begins with the Shared ones, which all ranks have. Then come those of this rank's rows of sparse tensors.
	Chunks []*chunk.Chunk
	Shared int

	classes []chunk.Class
}

// NewLayout takes the most bytes that a chunk may have in float32, or 0 to choose that.
func NewLayout(tensors []*Tensor, sharding chunk.Sharding, chunkBytes int64) (*Layout, error) {
	l := &Layout{Sharding: sharding, Tensors: tensors}
	limit, err := l.chunkLimit(chunkBytes)
	if err != nil {
		return nil, err
	}
	var own chunk.Layout
	packing := make([]chunk.Tensor, len(tensors))
	for i, t := range tensors {
		if !slices.Contains(l.classes, t.Class) {
			l.classes = append(l.classes, t.Class)
		}
		if class := slices.Index(l.classes, t.Class); t.Kind == chunk.Sparse {
			own = append(own, l.divideRows(t, class, max(limit, chunk.Align))...)
		} else {
			packing[i] = chunk.Tensor{Len: t.Len, Row: t.Row, Class: class}
		}
	}
	shared := chunk.Search(packing, l.Ranks, limit)
	l.Shared = len(shared)
	for id, contents := range append(shared, own...) {
		c := chunk.New(id, contents, l.classes[contents.Class], sharding)
		for _, f := range c.Fragments {
			t := tensors[f.Tensor]
			f.Storage, f.Source, t.Fragments = t.Storage, t.Source, append(t.Fragments, f)
		}
		l.Chunks = append(l.Chunks, c)
	}
	for _, t := range tensors {
		t.parts = Selection{Tensor: t, Span: chunk.Range{Hi: t.Len}}.Parts()
	}
	return l, nil
}

// chunkLimit returns the most elements that a chunk may have.
func (l *Layout) chunkLimit(chunkBytes int64) (int, error) {
	total, largest := 0, 0
	for _, t := range l.Tensors {
		if total += t.Len; t.Kind != chunk.Sparse {
			largest = max(largest, t.Len)
		}
	}
	limit := int(min(chunkBytes/4, MaxElements))
	if chunkBytes == 0 {
		// Large enough to keep dense tensors whole and transfers efficient; small enough to leave most state offloadable.
		limit = min(max(total/16, 2*largest, worthMoving), 8<<20)
	}
	if total/max(limit, l.Ranks*chunk.Align) > maxChunks {
		return 0, fmt.Errorf("%d elements would take more than %d chunks: raise ChunkBytes", total, maxChunks)
	}
	return limit, nil
}

// divideRows sets a sparse tensor's Table, and returns the chunks of this rank's rows. Budgets make room for PerChunk rows,
// so it is no more than a rank owns, unless that is very few: a long pick would then take an exchange for every few rows.
func (l *Layout) divideRows(t *Tensor, class, limit int) (chunks chunk.Layout) {
	share := (t.Shape[0] + l.Ranks - 1) / l.Ranks * t.Row
	t.Table = Table{t.Shape[0], l.Ranks, max(min(max(share, worthMoving), limit)/t.Row, 1)}
	for owned := t.Owned(l.Rank); owned.Len() > 0; owned.Lo += t.PerChunk {
		n := min(owned.Len(), t.PerChunk) * t.Row
		whole := chunk.Placement{Range: chunk.Range{Hi: n}, Tensor: t.Index, Start: owned.Lo * t.Row}
		chunks = append(chunks, chunk.Contents{Class: class, Len: n, Row: t.Row, Placements: []chunk.Placement{whole}})
	}
	return chunks
}
