package mpi

import (
	"fmt"
	"os"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/ranks/libmpi"
	"github.com/zeroshard/zeroshard/internal/ranks/outcome"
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

// listen receives a rank's notices, up to its last. Any after that are for the next session.
func (s *session) listen(rank int, buffer []byte) {
	s.progress.lib.Receive(buffer, rank, noticeTag, func(length int, err error) {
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
			s.cancel(outcome.Origin(n.outcome)) // as comm.Run does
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
		found, err := s.progress.lib.Unclaimed(s.tag(number))
		if s.check(err); found {
			buffer := slices.Grow(s.discarded, pieceSize(s.size))
			s.discarded = nil
			s.progress.lib.Receive(buffer[:cap(buffer)], libmpi.Anyone, s.tag(number), func(_ int, err error) {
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
		s.progress.session = nil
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
		s.progress.lib.Send(n.encode(), rank, noticeTag, func(err error) {
			if s.telling--; err != nil {
				s.lose(rank, err)
			}
		})
	}
}

// A silence is an answer that has not come in time, or that MPI says never will. It breaks the world.
type silence string

func (s silence) Error() string { return string(s) }
func (silence) Unwrap() error   { return os.ErrDeadlineExceeded }

// timeOut breaks the world if any rank is silent. It blames the first.
func (s *session) timeOut(silent func(rank int) bool, detail string) {
	var ranks []int
	for rank := range s.size {
		if rank != s.rank && silent(rank) {
			ranks = append(ranks, rank)
		}
	}
	if len(ranks) == 0 {
		ranks = []int{s.rank} // its own device, say
	}
	text := fmt.Sprintf("it did not answer within %v", s.timeout)
	switch others := ranks[1:]; {
	case len(others) == 1:
		text += fmt.Sprintf(" (nor did rank %d)", others[0])
	case len(others) > 1:
		text += fmt.Sprintf(" (nor did %d others, from rank %d)", len(others), others[0])
	}
	s.abandon(&comm.RankError{Rank: ranks[0], Err: silence(text + detail)})
}

// lose breaks the world, for a message to or from a rank that MPI could not carry.
func (s *session) lose(peer int, err error) {
	s.abandon(&comm.RankError{Rank: peer, Err: silence(fmt.Sprintf("rank %d could not exchange a message with it: %v", s.rank, err))})
}

// check breaks the world if a call of MPI failed that concerns no other rank.
func (s *session) check(err error) {
	if err != nil {
		s.abandon(&comm.RankError{Rank: s.rank, Err: silence(err.Error())})
	}
}

// abandon fails every exchange and ends the world, since a rank or MPI itself cannot be relied on to answer.
func (s *session) abandon(cause error) {
	if !s.mine.broken {
		s.mine.limit, s.mine.cause, s.mine.broken, s.news = 0, cause, true, true
		s.progress.abandon(cause)
		s.cancel(outcome.Origin(cause))
	}
}
