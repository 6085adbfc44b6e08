package zero

import "github.com/zeroshard/zeroshard/chunk"

// A table says how a sparse tensor's rows are divided: among ranks by their number alone, and each rank's among chunks
// that no other rank has any part of.
type table struct {
	rows, ranks int
	perChunk    int // the most rows in a chunk or a slab; the same on all ranks
}

// newTable takes the most elements that a chunk may have. Budgets make room for perChunk rows, so it is no more than a rank
// owns, unless that is very few: a long pick of a small table would then take an exchange for every few rows.
func newTable(rows, width, ranks, limit int) table {
	share := (rows + ranks - 1) / ranks * width
	return table{rows, ranks, max(min(max(share, worthMoving), limit)/width, 1)}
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
