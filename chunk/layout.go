package chunk

import "github.com/zeroshard/zeroshard/internal/backend/norm"

// Align is the number of elements that a layout never cuts apart.
const Align = norm.Block

// A Range is the elements from Lo up to Hi.
type Range struct{ Lo, Hi int }

// Len returns the number of elements in r.
func (r Range) Len() int { return r.Hi - r.Lo }

// Intersect returns the elements in both ranges, or the zero Range if there are none.
func (r Range) Intersect(other Range) Range {
	both := Range{max(r.Lo, other.Lo), min(r.Hi, other.Hi)}
	if both.Len() <= 0 {
		return Range{}
	}
	return both
}

// Shift returns r moved up by n elements.
func (r Range) Shift(n int) Range { return Range{r.Lo + n, r.Hi + n} }

// A Tensor is what packing needs to know of a parameter.
type Tensor struct {
	Len   int
	Row   int // elements in a row; a large tensor is cut between rows where that wastes little
	Class int // tensors of different classes never share a chunk
}

// A Fragment is the part of one tensor that lies in one chunk.
type Fragment struct {
	Range      // where it lies in the chunk
	Tensor int // index among the packed tensors
	Start  int // offset of its first element in the tensor
}

// A Chunk lists what lies in one chunk.
type Chunk struct {
	Class     int
	Len       int // padding included
	Fragments []Fragment
}

// Shard returns the part of c that one of a number of ranks owns.
func (c Chunk) Shard(rank, ranks int) Range {
	size := c.Len / ranks
	return Range{rank * size, (rank + 1) * size}
}

// A Layout is a list of chunks, in order of first use.
type Layout []Chunk

// Len returns the elements in all chunks, padding included.
func (l Layout) Len() int {
	n := 0
	for _, c := range l {
		n += c.Len
	}
	return n
}
