package mpi

import (
	"errors"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/ranks/libmpi"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// A session closes at a limit: the first exchange that some rank will not start, or has withdrawn from. Earlier ones go
// on. In the others, every rank cancels what it was to receive. A send cannot be cancelled, so its receiver takes the
// piece and discards it; only then does the sender have its buffer back. Pieces are counted, so that none is missed.

// shut lowers the limit for a cause of this rank's, and tells the others.
func (s *session) shut(limit int, cause error) {
	if s.lower(limit, rendezvous.Attribute(s.rank, cause)) {
		s.news = true
	}
}

func (s *session) lower(limit int, cause error) (lowered bool) {
	if lowered = limit < s.mine.limit; lowered {
		s.mine.limit, s.mine.cause = limit, cause
	}
	return lowered
}

// interrupt cancels the body's context, as comm.Run does.
func (s *session) interrupt(cause error) {
	origin, _ := errors.AsType[*comm.RankError](cause)
	s.cancel(origin)
}

// listen receives a rank's notices, up to its last. Any after that are for the next session.
func (s *session) listen(rank int, buffer []byte) {
	s.pump.lib.Receive(buffer, rank, noticeTag, func(length int, err error) {
		if err != nil {
			s.lose(rank, err)
			return
		}
		n := decodeNotice(buffer[:length])
		s.heard[rank] = n
		if n.broken {
			s.abandon(n.cause)
		} else if s.lower(n.limit, n.cause) && s.mine.started > max(n.limit, n.started) && !s.mine.settled {
			s.news = true // the others may have more to discard than they know
		}
		if n.outcome != nil {
			s.interrupt(n.outcome)
		}
		if !n.settled {
			s.listen(rank, buffer)
		}
	})
}

// discard receives a piece of a failed exchange, if one has come.
func (s *session) discard() {
	if s.mine.cause == nil || s.discarded == nil {
		return
	}
	started := slices.MaxFunc(s.heard, func(a, b notice) int { return a.started - b.started }).started
	for number := s.mine.limit; number < started && s.ownsTag(number); number++ {
		found, err := s.pump.lib.Unclaimed(s.tag(number))
		if s.check(err); found {
			buffer := slices.Grow(s.discarded, pieceSize(s.size))
			s.discarded = nil
			s.pump.lib.Receive(buffer[:cap(buffer)], libmpi.Anyone, s.tag(number), func(_ int, err error) {
				s.check(err)
				s.discarded = buffer
				s.received++
			})
			return
		}
	}
}

// conclude sends this rank's news, and ends the session once every rank has settled and every piece has come.
func (s *session) conclude() {
	if s.mine.returned && len(s.open) == 0 && !s.mine.settled {
		s.mine.settled, s.news = true, true
	}
	if s.news {
		s.news = false
		s.tell()
	}
	if !s.mine.settled || s.mine.broken || s.telling > 0 {
		return
	}
	pieces := 0
	for _, n := range s.heard {
		if !n.settled {
			return
		}
		pieces += n.pieces
	}
	if pieces == s.received {
		s.pump.session = nil
		close(s.ended)
	}
}

func (s *session) tell() {
	for rank := range s.size {
		n := s.mine
		if n.pieces = s.sent[rank]; rank == s.rank {
			s.heard[rank] = n
			continue
		}
		s.telling++
		s.pump.lib.Send(n.encode(), rank, noticeTag, func(err error) {
			if s.telling--; err != nil {
				s.lose(rank, err)
			}
		})
	}
}
