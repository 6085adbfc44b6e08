package comm

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// A hub is the transport among goroutines: each rank shows its buffers, and those that wait copy between them.
type hub struct {
	size int

	mu      sync.Mutex
	open    []*exchange // that some ranks have yet to start, the oldest first
	closure error
}

// An exchange is one AllToAll.
type exchange struct {
	parties []party // by rank
	arrived int
	started chan struct{} // closed when all ranks have arrived, or the hub has closed
	err     error         // set in the second case
	filled  atomic.Int64  // parties that have received all
	ended   chan struct{}
}

// A party is one rank's side of an exchange.
type party struct {
	send, recv []device.Buffer
	claimed    atomic.Bool // some rank has undertaken to fill recv
	err        error
}

func newHub(size int) *hub { return &hub{size: size} }

// A seat is one rank's Transport.
type seat struct {
	*hub
	rank int
}

func (h *hub) seat(rank int) seat { return seat{h, rank} }

func (s seat) Rank() int { return s.rank }
func (s seat) Size() int { return s.size }

func (s seat) AllToAll(send, recv []device.Buffer) func(context.Context) error {
	x, err := s.arrive(send, recv)
	return func(ctx context.Context) error {
		if err != nil {
			return err
		}
		if !parallel.Await(x.started, ctx.Done()) {
			s.Close(rendezvous.Cancelled(ctx, s.rank))
			<-x.started
		}
		if x.err != nil {
			return x.err
		}
		// From here no rank may leave, whatever happens, until the others have finished with its memory.
		// Each fills its own buffers, and then those of any rank that is busy elsewhere.
		for i := range s.size {
			x.fill((s.rank + i) % s.size)
		}
		parallel.Await(x.ended, nil)
		return x.parties[s.rank].err
	}
}

func (s seat) arrive(send, recv []device.Buffer) (*exchange, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closure != nil {
		return nil, s.closure
	}
	next := slices.IndexFunc(s.open, func(x *exchange) bool { return x.parties[s.rank].send == nil })
	if next < 0 {
		next = len(s.open)
		s.open = append(s.open, &exchange{parties: make([]party, s.size), started: make(chan struct{}), ended: make(chan struct{})})
	}
	x := s.open[next]
	x.parties[s.rank].send, x.parties[s.rank].recv = send, recv
	if x.arrived++; x.arrived == s.size {
		s.open = slices.Delete(s.open, next, next+1)
		close(x.started)
	}
	return x, nil
}

// fill copies to a rank what the others send it, unless another goroutine is doing so.
func (x *exchange) fill(rank int) {
	to := &x.parties[rank]
	if to.claimed.Swap(true) {
		return
	}
	defer func() {
		if int(x.filled.Add(1)) == len(x.parties) {
			close(x.ended)
		}
	}()
	for from := range x.parties {
		if err := device.Copy(to.recv[from], x.parties[from].send[rank]); err != nil {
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
		x.err = h.closure
		close(x.started)
	}
	h.open = nil
}
