// Package rendezvous is where the ranks of a group agree on what to do next, before any of them moves data.
//
// Ranks talk in rounds. In a round every rank posts one request; all see the same posts, and so all come to the
// same decision without a leader. The most urgent requests are served, by all ranks together, and the others are
// posted again. A rank that is waiting for anything therefore serves everything, and a round in which nothing can
// be served is a deadlock found, which is reported instead of suffered.
//
// Everything that shares a group must share its rendezvous: with two, one rank could wait in each.
package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeroshard/zeroshard/device"
)

// Transport is comm.Transport, which documents it.
type Transport interface {
	Rank() int
	Size() int
	AllToAll(send, recv []device.Buffer) (wait func(context.Context) error)
	Close(cause error)
}

// A RankError is a failure that began on one rank and is reported on all.
type RankError struct {
	Rank int
	// Err is the cause. On other ranks than Rank, only its text may have survived.
	Err error
}

func (e *RankError) Error() string { return fmt.Sprintf("rank %d: %v", e.Rank, e.Err) }
func (e *RankError) Unwrap() error { return e.Err }

// A Handle converts to and from a comm.Group, which only this module can do.
type Handle struct{ member *Member }

// Member returns nil for the zero Handle.
func (h Handle) Member() *Member { return h.member }

// A Member is one rank's place at the rendezvous. Its lock must be held for every method that communicates, and
// guards the state of its services too, since they are called from whichever goroutine is waiting.
type Member struct {
	sync.Mutex
	transport atomic.Pointer[Transport]

	services     map[ServiceID]Service
	failed       map[ServiceID]error // the same on every rank
	lastID       ServiceID
	noticeRounds []*noticeRound
	call         atomic.Value // the name of the one that last waited
	sent         atomic.Int64

	noticeLock  sync.Mutex
	notices     []notice // failures of this rank that the others have yet to hear of
	noticeTimer *time.Timer
}

// Handle returns the handle whose Member is m.
func (m *Member) Handle() Handle { return Handle{m} }

// Join returns a rank's place at the rendezvous over t.
func Join(t Transport) Handle {
	m := &Member{services: map[ServiceID]Service{}, failed: map[ServiceID]error{}}
	m.Use(t)
	return Handle{m}
}

// Use changes the transport for another among the same ranks, all of which must do so between the same two exchanges.
func (m *Member) Use(t Transport) { m.transport.Store(&t) }

// Transport returns the one in use. Like Rank and Size, it needs no lock.
func (m *Member) Transport() Transport { return *m.transport.Load() }

// Rank returns this rank's number.
func (m *Member) Rank() int { return m.Transport().Rank() }

// Size returns the number of ranks.
func (m *Member) Size() int { return m.Transport().Size() }

// A ServiceID names one service on all ranks.
type ServiceID int

// NoService is the address of meetings that concern the group itself.
const NoService ServiceID = 0

// A Service answers requests that need the help of ranks that did not make them.
type Service interface {
	// Serve is called on all ranks with the same posts, one from each, and must return an error on all or on none.
	// An error ends the wait of every rank that is waiting at this service.
	Serve(ctx context.Context, due Urgency, posts []Post) error
	// Fail tells the service that it has failed on some rank.
	Fail(err error)
}

// Register adds a service. All ranks must register theirs in the same order, as they do after a meeting.
func (m *Member) Register(s Service) ServiceID {
	m.lastID++
	m.services[m.lastID] = s
	return m.lastID
}

// Unregister removes a service that all ranks have closed, or whose failure has been announced.
func (m *Member) Unregister(id ServiceID) { delete(m.services, id) }

// Revive forgets that a service has failed. All ranks must call it after the same meeting.
func (m *Member) Revive(id ServiceID) { delete(m.failed, id) }

// Blame marks err as this rank's.
func (m *Member) Blame(err error) error { return &RankError{m.Rank(), err} }

// Attribute blames err on a rank, unless it is nil or already names the rank where it began.
func Attribute(rank int, err error) error {
	if _, named := errors.AsType[*RankError](err); named || err == nil {
		return err
	}
	return &RankError{rank, err}
}

// Ended returns an error if ctx has ended. It is for the start of a call, which a rank can give up and stay in step.
func (m *Member) Ended(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	return Cancelled(ctx, m.Rank())
}

// Alive is Ended for a call that has begun. It also takes this rank out of the group, so that none waits for it.
func (m *Member) Alive(ctx context.Context) error {
	if err := m.Ended(ctx); err != nil {
		return m.leave(err)
	}
	return nil
}

// Cancelled returns the error of a rank whose context has ended.
func Cancelled(ctx context.Context, rank int) error {
	if theirs, ok := context.Cause(ctx).(*RankError); ok { //nolint:errorlint // only a cause set by comm.Run itself
		return theirs
	}
	return &RankError{rank, context.Cause(ctx)}
}

// Leave takes this rank out of the group. It needs no lock and does not block.
func (m *Member) Leave(cause error) {
	m.Transport().Close(cause)
	m.takeNotices()
}

func (m *Member) leave(cause error) error {
	m.Leave(cause)
	return cause
}
