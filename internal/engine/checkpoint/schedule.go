package checkpoint

import (
	"cmp"
	"slices"

	"github.com/zeroshard/zeroshard/device"
)

const (
	maxLoadBytes = maxPieceBytes + maxFraming

	// window is the number of latest loads that a part may come from. Small spans that take turns among a parameter's planes
	// would otherwise read the same large pieces again and again. The other blocks are free for reading ahead.
	window = 5
)

// A schedule says what to read from the disk, and which of it to hand out in what order. It does no I/O.
type schedule struct {
	loads []load
	parts []part
}

// A load is one read, of pieces that lie end to end in a file.
type load struct {
	pieces   []piece
	lastPart int // that needs it
}

// A part is a run of values in a load.
type part struct {
	load     int
	at, size int // of its piece's values, in bytes from the load's start
	lo, hi   int // the elements among those
	dtype    device.DType
}

func (l load) rank() int    { return l.pieces[0].rank }
func (l load) start() int64 { return l.pieces[0].start }
func (l load) end() int64   { return l.pieces[len(l.pieces)-1].end }

// add appends elements lo up to hi of a piece's plane.
func (s *schedule) add(p piece, lo, hi int) {
	i := s.loadFor(p)
	s.loads[i].lastPart = len(s.parts)
	s.parts = append(s.parts, part{i, int(p.valuesAt() - s.loads[i].start()), int(p.valueBytes()), lo - p.Lo, hi - p.Lo, p.dtype})
}

// loadFor returns a recent load that has the piece or can be extended to it, or else a new one.
func (s *schedule) loadFor(p piece) int {
	for i := len(s.loads) - 1; i >= max(0, len(s.loads)-window); i-- {
		switch l := &s.loads[i]; {
		case l.rank() != p.rank || p.start < l.start():
		case p.end <= l.end():
			return i
		case p.start == l.end() && p.end-l.start() <= maxLoadBytes:
			l.pieces = append(l.pieces, p)
			return i
		}
	}
	s.loads = append(s.loads, load{pieces: []piece{p}})
	return len(s.loads) - 1
}

// inFileOrder returns the schedule that reads all the pieces, each file from start to end.
func inFileOrder(pieces []piece) (s schedule) {
	slices.SortFunc(pieces, func(a, b piece) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.start, b.start)) })
	for _, p := range pieces {
		s.add(p, p.Lo, p.Hi)
	}
	return s
}
