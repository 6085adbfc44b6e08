package zero

import (
	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

// lasting returns the planes that a checkpoint holds, in the order that it numbers them.
func (s *store) lasting() []*plane { return append([]*plane{s.master}, s.state...) }

// A stretch is this rank's part of one fragment in one lasting plane. A checkpoint knows it by its parameter and its
// offset there, and so knows nothing of chunks and ranks.
type stretch struct {
	checkpoint.Span
	fragment *fragment
	in       chunk.Range // where it lies in the chunk
}

// stretches lists those of one of a chunk's lasting planes. places gives each tensor's in a checkpoint.
func (s *store) stretches(plane int, places []place) (all []stretch) {
	for _, f := range s.fragments {
		if own, place := f.Intersect(s.shard), places[f.tensor.index]; own.Len() > 0 && plane < place.planes {
			all = append(all, stretch{checkpoint.Span{Param: place.param, Plane: plane, Lo: f.offset(own.Lo), Hi: f.offset(own.Hi)}, f, own})
		}
	}
	return all
}

// A place says which of a checkpoint's parameters a tensor is, and how many of its planes are saved or loaded.
// The zero place is none.
type place struct{ param, planes int }
