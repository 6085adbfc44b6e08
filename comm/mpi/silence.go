package mpi

import (
	"fmt"
	"os"

	"github.com/zeroshard/zeroshard/comm"
)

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
		s.pump.abandon(cause)
		s.interrupt(cause)
	}
}
