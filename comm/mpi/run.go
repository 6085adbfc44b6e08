package mpi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

func (s *session) run(ctx context.Context, body func(context.Context, comm.Group) error) error {
	ctx, s.cancel = context.WithCancelCause(ctx)
	defer s.cancel(nil)
	s.pump.do(func() {
		s.pump.session = s
		for rank := range s.size {
			if rank != s.rank {
				s.listen(rank, make([]byte, maxNotice))
			}
		}
	})

	group := comm.NewGroup(s)
	outcome, returned := errors.New("its goroutine exited"), make(chan struct{}) // stands if body calls runtime.Goexit
	go func() {
		defer close(returned)
		outcome = fault.Recover(func() error { return body(ctx, group) })
	}()
	<-returned
	outcome = rendezvous.Attribute(s.rank, outcome)
	group.Close(outcome)

	s.pump.do(func() {
		s.mine.late = slices.ContainsFunc(s.heard, func(n notice) bool { return n.outcome != nil })
		s.mine.returned, s.mine.outcome, s.news = true, outcome, true
	})
	// The others' bodies cannot be hurried, so the end of ctx changes nothing here.
	if s.await(context.Background(), s.ended, nil, s.timeOutAtEnd) {
		return s.verdict()
	}
	// The body may have learnt of the silence through ctx, and not from the wait that it ended.
	switch failure, member := s.pump.failure, rendezvous.Handle(group).Member(); {
	case outcome == nil:
		return failure
	case errors.Is(outcome, context.Canceled):
		return member.Explain(failure)
	case origin(outcome) == origin(failure):
		return member.Explain(outcome)
	default:
		return fmt.Errorf("%w; and then %w", outcome, failure)
	}
}

func (s *session) timeOutAtEnd() {
	if happened(s.ended) {
		return
	}
	place := "at the end of Run"
	if s.mine.leaving {
		place = "in Close"
	}
	// A rank that has returned but not settled is waiting for one that has not returned, if there is any.
	allReturned := !slices.ContainsFunc(s.heard, func(n notice) bool { return !n.returned })
	silent := func(rank int) bool { return !s.heard[rank].returned || allReturned && !s.heard[rank].settled }
	s.timeOut(silent, fmt.Sprintf(", while rank %d waited %s", s.rank, place))
}

// verdict chooses among the ranks' outcomes, in the same way on all.
func (s *session) verdict() error {
	first := slices.IndexFunc(s.heard, func(n notice) bool { return n.outcome != nil && !n.late })
	if first < 0 {
		return nil
	}
	// That rank may only have heard of another's failure, and that one knows more.
	err := s.heard[first].outcome
	if rank := origin(err); rank >= 0 && rank < s.size && s.heard[rank].outcome != nil {
		err = s.heard[rank].outcome
	}
	if mine := s.mine.outcome; mine != nil && mine.Error() == err.Error() {
		return mine // which has more than its text
	}
	return err
}

// origin returns the rank that err blames.
func origin(err error) int {
	blamed, _ := errors.AsType[*comm.RankError](err)
	return blamed.Rank
}
