package comm

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/outcome"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// A Transport moves bytes between ranks. It is all that a new way of joining ranks has to provide.
type Transport interface {
	// Rank returns this rank's number, from 0 up to Size.
	Rank() int
	// Size returns the number of ranks.
	Size() int
	// AllToAll starts sending send[r] to rank r and filling recv[r] from it, for every rank r, this one included.
	// It does not block, and comes after the work queued on the buffers' devices. All ranks start the same exchanges
	// in the same order, one call at a time, with buffers that match in type and length; some may be empty.
	//
	// Several exchanges may be under way, and ranks may wait for them in any order. So one rank's wait must need
	// nothing more of the others than that they have started, and a small exchange should overtake a large one.
	//
	// wait is called once. When it returns the transport is done with the buffers, even if it failed. It fails if ctx
	// ends first, or if a rank has closed without starting the exchange. If it tires of waiting, its error is
	// a [*RankError] that names a silent rank and wraps [os.ErrDeadlineExceeded].
	AllToAll(send, recv []device.Buffer) (wait func(ctx context.Context) error)
	// Close makes every AllToAll that needs this rank fail, with the cause if that can be carried. It does not
	// block, and may be called more than once and from any goroutine.
	Close(cause error)
}

// A Group is one rank's handle on all the ranks. Copies of it are the same group.
type Group rendezvous.Handle

// A RankError is a failure that began on the rank in its field Rank, for the cause in its field Err, and is
// reported on all. On other ranks only the text of the cause may have survived.
type RankError = rendezvous.RankError

// NewGroup returns this rank's group over t, which nothing else may use from then on.
func NewGroup(t Transport) Group { return Group(rendezvous.Join(t)) }

// Single returns a group of one rank. It need not be closed.
func Single() Group { return NewGroup(endpoint{hub: &hub{size: 1}}) }

func (g Group) member() *rendezvous.Member { return rendezvous.Handle(g).Member() }

// Rank returns this rank's number, from 0 up to Size.
func (g Group) Rank() int { return g.member().Rank() }

// Size returns the number of ranks.
func (g Group) Size() int { return g.member().Size() }

// Sent returns the number of bytes that this rank has sent to the others so far.
func (g Group) Sent() int64 { return g.member().Sent() }

// Sum replaces each of values with its sum over the ranks, added in rank order. It is collective, and meant for
// a few numbers, such as a step's metrics. With none, it is a barrier.
func (g Group) Sum(ctx context.Context, values []float64) error {
	var w wire.Writer
	for _, v := range values {
		w.Uint(math.Float64bits(v))
	}
	m := g.member()
	if err := m.Ended(ctx); err != nil {
		return err
	}
	m.Lock()
	defer m.Unlock()
	request := rendezvous.Request{Urgency: rendezvous.Together, Call: fmt.Sprintf("Sum of %d values", len(values))}
	posts, err := m.Wait(ctx, request, func() []byte { return w })
	if err != nil {
		return err
	}
	clear(values)
	for _, post := range posts {
		r := wire.Reader(post.Body)
		for i := range values {
			values[i] += math.Float64frombits(r.Uint())
		}
	}
	return nil
}

// Close takes this rank out of the group without blocking. Ranks that need it later get an error with the cause,
// which may be nil. [Run] closes the groups that it makes.
func (g Group) Close(cause error) {
	g.member().Leave(rendezvous.Attribute(g.Rank(), cmp.Or(cause, g.member().Untold(), outcome.ErrLeft)))
}
