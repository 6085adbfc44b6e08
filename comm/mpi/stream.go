package mpi

import (
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/libmpi"
)

// A stream is what one exchange sends to one rank, or receives from it. It has at least one piece, even if that is
// empty, so an exchange ends only when every rank has started it.
//
// Pieces keep counts within MPI's 32 bits, bound the staging of a device's memory, and let other exchanges overtake.
type stream struct {
	*exchange
	peer     int
	incoming bool

	rest     device.Buffer // bytes that no piece has taken yet
	begun    bool
	underWay int               // pieces
	receives []*libmpi.Request // that may need cancelling
	staging  []byte            // for memory that the host cannot address
}

// round is the size of one piece for each of the other ranks.
var round = 2 << 20

// window is how many pieces of a stream are under way at once, if they need no staging.
const window = 8

func pieceSize(ranks int) int { return round / min(max(ranks-1, 1), 16) }

func (s *stream) allStarted() bool { return s.begun && s.rest.Size() == 0 }

func (s *stream) advance() {
	room := window
	if _, onHost := s.rest.HostBytes(); !onHost {
		room = 1
	}
	for !s.failed() && !s.allStarted() && s.underWay < room {
		s.begun = true
		if piece := s.cut(&s.rest); s.incoming {
			s.receive(piece)
		} else {
			s.send(piece)
		}
	}
	if s.failed() {
		for _, r := range s.receives {
			s.check(s.pump.lib.Cancel(r))
		}
		s.receives = nil
	}
}

// memory returns what MPI reads or writes for a piece.
func (s *stream) memory(piece device.Buffer) (data []byte, staged bool) {
	if data, onHost := piece.HostBytes(); onHost {
		return data, false
	}
	if s.staging == nil {
		s.staging = make([]byte, piece.Size()) // no later piece is larger
	}
	return s.staging[:piece.Size()], true
}

func (s *stream) send(piece device.Buffer) {
	data, staged := s.memory(piece)
	if staged && !s.copy(device.Bytes(data), piece) {
		return
	}
	s.underWay++
	s.sent[s.peer]++
	s.pump.lib.Send(data, s.peer, s.tag(s.number), func(err error) {
		if s.underWay--; err != nil {
			s.lose(s.peer, err)
		}
	})
}

func (s *stream) receive(piece device.Buffer) {
	data, staged := s.memory(piece)
	s.underWay++
	r := s.pump.lib.Receive(data, s.peer, s.tag(s.number), func(length int, err error) {
		if s.underWay--; length == libmpi.Cancelled {
			return
		}
		switch s.received++; {
		case err != nil:
			s.lose(s.peer, err)
		case length != len(data):
			s.lose(s.peer, fmt.Errorf("it sent %d bytes where %d were expected", length, len(data)))
		case staged:
			s.copy(piece, device.Bytes(data))
		}
	})
	s.receives = append(slices.DeleteFunc(s.receives, (*libmpi.Request).Ended), r)
}
