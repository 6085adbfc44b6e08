package comm

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/parallel"
	"github.com/zeroshard/zeroshard/internal/rendezvous"
)

// A hub is the transport among goroutines: each rank shows its buffers, and the others copy straight from them.
type hub struct {
	size int

	mu   sync.Mutex
	next *exchange // the one that ranks are arriving at; for good, once the hub has closed
}

// An exchange is one AllToAll.
type exchange struct {
	shown   [][]device.Buffer // by sender, then receiver
	arrived int
	started chan struct{} // closed when all ranks have arrived, or the hub has closed
	err     error         // set in the second case
	copied  atomic.Int64  // ranks that are done with the others' buffers
	ended   chan struct{}
}

func newHub(size int) *hub { return &hub{size: size, next: newExchange(size)} }

func newExchange(size int) *exchange {
	return &exchange{shown: make([][]device.Buffer, size), started: make(chan struct{}), ended: make(chan struct{})}
}

// A seat is one rank's Transport.
type seat struct {
	*hub
	rank int
}

func (h *hub) seat(rank int) seat { return seat{h, rank} }

func (s seat) Rank() int { return s.rank }
func (s seat) Size() int { return s.size }

func (s seat) AllToAll(ctx context.Context, send, recv []device.Buffer) error {
	if ctx.Err() != nil {
		s.Close(rendezvous.Cancelled(ctx, s.rank))
	}
	x := s.arrive(send)
	if !parallel.Await(x.started, ctx.Done()) {
		s.Close(rendezvous.Cancelled(ctx, s.rank))
		<-x.started
	}
	if x.err != nil {
		return x.err
	}
	// From here no rank may leave, whatever happens, until the others have finished reading its memory.
	defer func() {
		if int(x.copied.Add(1)) == s.size {
			close(x.ended)
		}
		parallel.Await(x.ended, nil)
	}()
	for from, shown := range x.shown {
		if err := device.Copy(recv[from], shown[s.rank]); err != nil {
			return blame(s.rank, err)
		}
	}
	return nil
}

func (s seat) arrive(send []device.Buffer) *exchange {
	s.mu.Lock()
	defer s.mu.Unlock()
	x := s.next
	if x.err != nil {
		return x
	}
	x.shown[s.rank] = send
	if x.arrived++; x.arrived == s.size {
		s.next = newExchange(s.size)
		close(x.started)
	}
	return x
}

func (h *hub) Close(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.next.err == nil {
		h.next.err = cause
		close(h.next.started)
	}
}
