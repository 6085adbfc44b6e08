package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
	"github.com/zeroshard/zeroshard/internal/ranks/libmpi"
	"github.com/zeroshard/zeroshard/internal/ranks/outcome"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// A session is one Run, and its group's comm.Transport. It leaves no message behind, however it ends.
type session struct {
	*World
	firstTag int
	cancel   context.CancelCauseFunc // of the body's context
	ended    chan struct{}

	// The rest is the progress thread's, until ended is closed.
	open      []*exchange // the oldest first
	mine      notice      // what this rank has to tell
	news      bool        // it has yet to
	heard     []notice    // the latest from each rank
	telling   int         // notices that have yet to go
	sent      []int       // pieces, by receiver
	received  int         // pieces
	discarded []byte      // for pieces that no exchange wants; nil while it is taken
}

// tags is how many tags a session's exchanges take in turn. A rank may be in the next session already, so that has
// as many others. Notices have a tag of their own.
var tags = libmpi.MaxTag / 2

const noticeTag = 0

func (w *World) newSession(leaving bool) *session {
	w.sessions++
	return &session{
		World: w, firstTag: 1 + w.sessions%2*tags, ended: make(chan struct{}),
		mine: notice{limit: math.MaxInt, leaving: leaving}, heard: make([]notice, w.size), sent: make([]int, w.size),
		discarded: []byte{},
	}
}

func (s *session) tag(number int) int { return s.firstTag + number%tags }

func (s *session) AllToAll(send, recv []device.Buffer) func(context.Context) error {
	x, size := newExchange(s, send, recv)
	s.progress.do(x.begin)
	if size > worthYielding {
		runtime.Gosched() // the progress thread may need this processor to set the exchange going
	}
	return func(ctx context.Context) error {
		s.progress.do(func() { x.awaited = true })
		withdraw := func() { x.withdraw(rendezvous.Cancelled(ctx, s.rank)) }
		if !s.await(ctx, x.result.Done, withdraw, x.timeOut) {
			return cmp.Or(s.progress.stopped.Err, errClosed)
		}
		return x.result.Err
	}
}

// worthYielding is the size of an exchange that takes much longer than a switch of threads.
const worthYielding = 64 << 10

// Close needs a cause, as comm.Group gives it.
func (s *session) Close(cause error) { s.progress.do(func() { s.shut(s.mine.started, cause) }) }

// await reports whether an event came before the progress thread stopped. That is told if ctx ends or time runs out
// meanwhile, and must then bring about one or the other.
func (s *session) await(ctx context.Context, event <-chan struct{}, onCancel, onTimeout func()) bool {
	timer := time.NewTimer(s.timeout)
	defer timer.Stop()
	for cancelled := ctx.Done(); ; {
		select {
		case <-event:
			return true
		case <-s.progress.stopped.Done:
			return parallel.Happened(event)
		case <-cancelled:
			cancelled = nil
			s.progress.do(onCancel)
		case <-timer.C:
			s.progress.do(onTimeout)
		}
	}
}

// advance starts whatever can be started, and reports whether it did work that no request shows.
func (s *session) advance() (busy bool) {
	for _, x := range s.open {
		if s.ownsTag(x.number) {
			busy = x.advance() || busy
		}
	}
	s.open = slices.DeleteFunc(s.open, (*exchange).end)
	s.discard()
	s.conclude()
	return busy
}

// ownsTag reports whether no earlier exchange with the same tag is under way here, or has yet to start.
func (s *session) ownsTag(number int) bool {
	oldest := s.mine.started
	if len(s.open) > 0 {
		oldest = s.open[0].number
	}
	return number-oldest < tags
}

func (s *session) awaited() bool {
	return s.mine.returned || slices.ContainsFunc(s.open, func(x *exchange) bool { return x.awaited })
}

func (s *session) run(ctx context.Context, body func(context.Context, comm.Group) error) error {
	ctx, s.cancel = context.WithCancelCause(ctx)
	defer s.cancel(nil)
	s.progress.do(func() {
		s.progress.session = s
		for rank := range s.size {
			if rank != s.rank {
				s.listen(rank, make([]byte, maxNotice))
			}
		}
	})

	group := comm.NewGroup(s)
	returned := make(chan error)
	go outcome.Guard(s.rank, func() error { return body(ctx, group) }, func(err error) { returned <- err })
	err := <-returned
	group.Close(err)

	s.progress.do(func() {
		s.mine.late = slices.ContainsFunc(s.heard, func(n notice) bool { return n.outcome != nil })
		s.mine.returned, s.mine.outcome, s.news = true, err, true
	})
	// The others' bodies cannot be hurried, so the end of ctx changes nothing here.
	if s.await(context.Background(), s.ended, nil, s.timeOutAtEnd) {
		return s.verdict()
	}
	// The body may have learnt of the silence through ctx, and not from the wait that it ended.
	switch failure, member := s.progress.stopped.Err, rendezvous.Handle(group).Member(); {
	case err == nil:
		return failure
	case errors.Is(err, context.Canceled):
		return member.Explain(failure)
	case outcome.Origin(err).Rank == outcome.Origin(failure).Rank:
		return member.Explain(err)
	default:
		return fmt.Errorf("%w; and then %w", err, failure)
	}
}

func (s *session) timeOutAtEnd() {
	if parallel.Happened(s.ended) {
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
	var first error
	byRank := make([]error, s.size)
	for rank, n := range s.heard {
		if byRank[rank] = n.outcome; !n.late {
			first = cmp.Or(first, n.outcome)
		}
	}
	err := outcome.Root(first, byRank)
	if mine := s.mine.outcome; mine != nil && err != nil && mine.Error() == err.Error() {
		return mine // which has more than its text
	}
	return err
}
