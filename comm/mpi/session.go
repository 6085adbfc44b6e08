package mpi

import (
	"cmp"
	"context"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/libmpi"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// A session is one Run, and its group's comm.Transport. It leaves no message behind, however it ends.
type session struct {
	*World
	firstTag int
	cancel   context.CancelCauseFunc // of the body's context
	ended    chan struct{}

	// The rest is the pump's, until ended is closed.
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
	s.pump.do(x.begin)
	if size > worthYielding {
		runtime.Gosched() // the pump may need this processor to set the exchange going
	}
	return func(ctx context.Context) error {
		s.pump.do(func() { x.awaited = true })
		withdraw := func() { x.withdraw(rendezvous.Cancelled(ctx, s.rank)) }
		if !s.await(ctx, x.ended, withdraw, x.timeOut) {
			return cmp.Or(s.pump.failure, errClosed)
		}
		return x.err
	}
}

// worthYielding is the size of an exchange that takes much longer than a switch of threads.
const worthYielding = 64 << 10

// Close needs a cause, as comm.Group gives it.
func (s *session) Close(cause error) { s.pump.do(func() { s.shut(s.mine.started, cause) }) }

// await reports whether an event came before the pump stopped. The pump is told if ctx ends or time runs out meanwhile,
// and must then bring about one or the other.
func (s *session) await(ctx context.Context, event <-chan struct{}, onCancel, onTimeout func()) bool {
	timer := time.NewTimer(s.timeout)
	defer timer.Stop()
	for cancelled := ctx.Done(); ; {
		select {
		case <-event:
			return true
		case <-s.pump.stopped:
			return happened(event)
		case <-cancelled:
			cancelled = nil
			s.pump.do(onCancel)
		case <-timer.C:
			s.pump.do(onTimeout)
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
