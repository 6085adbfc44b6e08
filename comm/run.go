package comm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
	"github.com/zeroshard/zeroshard/internal/ranks/outcome"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// MaxRanks is the most ranks that [Run] starts.
const MaxRanks = 1024

// Run calls body on each of a number of ranks, each on its own goroutine, and waits for them all.
//
// An error or a panic on one rank cancels the others' context and ends their waits. Run returns the error of the
// rank where the trouble began, which wraps a [*RankError].
func Run(ctx context.Context, ranks int, body func(ctx context.Context, group Group) error) error {
	if ranks < 1 || ranks > MaxRanks {
		return fmt.Errorf("cannot run %d ranks: the number must be from 1 to %d", ranks, MaxRanks)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	hub, errs := &hub{size: ranks}, make([]error, ranks)
	// An errgroup would learn of a failure only after the rank has left the group, and never of a runtime.Goexit.
	var first error
	var once sync.Once
	var running sync.WaitGroup
	for rank := range ranks {
		running.Go(func() {
			group := NewGroup(endpoint{hub, rank})
			outcome.Guard(rank, func() error { return body(ctx, group) }, func(err error) {
				if errs[rank] = err; err != nil {
					once.Do(func() { first = err })
					defer cancel(outcome.Origin(err))
				}
				group.Close(err)
			})
		})
	}
	running.Wait()
	return outcome.Root(first, errs)
}

// A hub is the transport among goroutines: each rank shows its buffers, and those that wait copy between them.
type hub struct {
	size int

	mu      sync.Mutex
	open    []*exchange // that some ranks have yet to start, the oldest first
	closure error
}

// An exchange is one AllToAll.
type exchange struct {
	sides   []side // by rank
	arrived int
	started outcome.Future // ends when all ranks have arrived, or fails when the hub closes
	filled  atomic.Int64   // sides that have received all
	ended   chan struct{}
}

// A side is one rank's part in an exchange.
type side struct {
	send, recv []device.Buffer
	claimed    atomic.Bool // some rank has undertaken to fill recv
	err        error
}

// An endpoint is one rank's Transport.
type endpoint struct {
	*hub
	rank int
}

func (s endpoint) Rank() int { return s.rank }
func (s endpoint) Size() int { return s.size }

func (s endpoint) AllToAll(send, recv []device.Buffer) func(context.Context) error {
	x, err := s.arrive(send, recv)
	return func(ctx context.Context) error {
		if err != nil {
			return err
		}
		if err := x.started.Wait(ctx, s.rank, s.Close); err != nil {
			return err
		}
		// From here no rank may leave, whatever happens, until the others have finished with its memory.
		// Each fills its own buffers, and then those of any rank that is busy elsewhere.
		for i := range s.size {
			x.fill((s.rank + i) % s.size)
		}
		parallel.Await(x.ended, nil)
		return x.sides[s.rank].err
	}
}

func (s endpoint) arrive(send, recv []device.Buffer) (*exchange, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closure != nil {
		return nil, s.closure
	}
	next := slices.IndexFunc(s.open, func(x *exchange) bool { return x.sides[s.rank].send == nil })
	if next < 0 {
		next = len(s.open)
		s.open = append(s.open, &exchange{sides: make([]side, s.size), started: outcome.NewFuture(), ended: make(chan struct{})})
	}
	x := s.open[next]
	x.sides[s.rank].send, x.sides[s.rank].recv = send, recv
	if x.arrived++; x.arrived == s.size {
		s.open = slices.Delete(s.open, next, next+1)
		x.started.End(nil)
	}
	return x, nil
}

// fill copies to a rank what the others send it, unless another goroutine is doing so.
func (x *exchange) fill(rank int) {
	to := &x.sides[rank]
	if to.claimed.Swap(true) {
		return
	}
	defer func() {
		if int(x.filled.Add(1)) == len(x.sides) {
			close(x.ended)
		}
	}()
	for from := range x.sides {
		if err := device.Copy(to.recv[from], x.sides[from].send[rank]); err != nil {
			to.err = rendezvous.Attribute(rank, err)
			return
		}
	}
}

func (h *hub) Close(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closure = cmp.Or(h.closure, cause)
	for _, x := range h.open {
		x.started.End(h.closure)
	}
	h.open = nil
}
