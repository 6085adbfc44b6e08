package zero

import (
	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
)

// A store is what one rank holds of one chunk. Stages, precisions and rank counts differ only in which part of the
// chunk each plane spans, and in which planes are the same one.
type store struct {
	class
	id           int
	whole, shard chunk.Range
	fragments    []*fragment
	filled       int // elements that are not padding

	weights *plane   // the whole chunk, or at stage 3 the shard
	master  *plane   // the shard; the same plane as weights in float32, and when frozen
	state   []*plane // the shard
	grad    *ledger  // the shard, summed over ranks; nil when frozen or sparse
	sheets  *sheets  // in its place, when sparse

	// Add puts a gradient in one of these two.
	local  *ledger // this rank's own sums: of the whole chunk at stage 1, and grad itself with one rank
	outbox *outbox // otherwise

	due []change // decided by Step, and not yet made: see catchUp
}

// A plane is one value for each element in a span of a chunk.
type plane struct {
	span  chunk.Range
	dtype device.DType
	page  *offload.Page
	lent  []*fragment // if the values are not in the page, which is then never pinned, but in these tensors' Storage
}

func (p *plane) bytes() int { return p.span.Len() * p.dtype.Size() }

// newStore lays out a rank's part of the next chunk. Its planes have no pages yet.
func (l *layout) newStore(c chunk.Chunk, rank int) *store {
	s := &store{class: l.classes[c.Class], id: len(l.stores), whole: chunk.Range{Hi: c.Len}, shard: c.Shard(rank, l.ranks)}
	if s.kind != Dense {
		s.shard = s.whole
	}
	for i, place := range c.Fragments {
		f := &fragment{Fragment: place, store: s, index: i, tensor: l.tensors[place.Tensor]}
		f.tensor.fragments = append(f.tensor.fragments, f)
		s.fragments = append(s.fragments, f)
		s.filled += f.Len()
	}

	s.weights = &plane{span: s.whole, dtype: s.precision}
	if s.lent {
		s.weights.lent = s.fragments
	} else if l.settings.Stage == Stage3 {
		s.weights.span = s.shard
	}
	s.master = s.weights
	if s.frozen {
		return s
	}
	if s.precision != device.Float32 {
		s.master = &plane{span: s.shard, dtype: device.Float32}
	}
	for range s.states {
		s.state = append(s.state, &plane{span: s.shard, dtype: device.Float32})
	}
	if s.kind == Sparse {
		width := s.fragments[0].tensor.row
		s.sheets = newSheets(c.Len/width, width)
		return s
	}
	s.grad = newLedger(s.shard, len(s.fragments))
	switch {
	case s.shard == s.whole:
		s.local = s.grad
	case l.settings.Stage == Stage1:
		s.local = newLedger(s.whole, len(s.fragments))
	default:
		s.outbox = &outbox{plane: plane{span: s.whole, dtype: device.Float32}}
	}
	return s
}

// sums returns the planes of the gradient that is summed over ranks.
func (s *store) sums() []*plane {
	switch {
	case s.sheets != nil:
		return s.sheets.planes
	case s.grad != nil:
		return []*plane{&s.grad.plane}
	}
	return nil
}

func (s *store) discardSums() {
	for _, p := range s.sums() {
		p.page.Discard()
	}
}

// private returns the planes that no pass uses: the optimizer's state, and a master that is not the weights.
func (s *store) private() []*plane {
	if s.master == s.weights {
		return s.state
	}
	return s.lasting()
}

// updated returns the distinct planes that an update begins with, and holds at once.
func (s *store) updated() []*plane {
	planes := append([]*plane{s.weights}, s.state...)
	if s.master != s.weights {
		planes = append(planes, s.master)
	}
	if !s.frozen {
		planes = append(planes, s.sums()[0])
	}
	return planes
}

// kept returns the distinct planes that hold values for long.
func (s *store) kept() []*plane {
	planes := s.updated()
	if !s.frozen {
		planes = append(planes, s.sums()[1:]...)
	}
	if s.local != s.grad && s.local != nil {
		planes = append(planes, &s.local.plane)
	}
	return planes
}

// planes returns all the distinct planes.
func (s *store) planes() []*plane {
	if s.outbox != nil {
		return append(s.kept(), &s.outbox.plane)
	}
	return s.kept()
}

// shardOf returns any rank's shard.
func (s *store) shardOf(rank int) chunk.Range {
	return chunk.Range{Hi: s.shard.Len()}.Shift(rank * s.shard.Len())
}
