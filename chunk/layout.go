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

// A Placement says where a fragment lies: the part of one tensor that is in one chunk.
type Placement struct {
	Range      // where it lies in the chunk
	Tensor int // index among the packed tensors
	Start  int // offset of its first element in the tensor
}

// Offset returns the position in the tensor of an element of the chunk.
func (p Placement) Offset(element int) int { return element - p.Lo + p.Start }

// Contents lists what lies in one chunk.
type Contents struct {
	Class      int
	Len        int // padding included
	Row        int // elements in a row, in a sparse chunk
	Placements []Placement
}

// Shard returns the part of c that one of a number of ranks owns.
func (c Contents) Shard(rank, ranks int) Range {
	size := c.Len / ranks
	return Range{rank * size, (rank + 1) * size}
}

// A Layout is a list of chunks, in order of first use.
type Layout []Contents

// Len returns the elements in all chunks, padding included.
func (l Layout) Len() int {
	n := 0
	for _, c := range l {
		n += c.Len
	}
	return n
}
