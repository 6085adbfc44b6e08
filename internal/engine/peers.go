package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
	"github.com/zeroshard/zeroshard/offload"
)

// Peers is one engine's place among the ranks. An error on any rank breaks the engine on all of them.
type Peers struct {
	*rendezvous.Member
	Service rendezvous.ServiceID
	Life    Lifecycle
}

// Ask posts a request at the rendezvous until it has been served. body is called for each round.
func (p *Peers) Ask(ctx context.Context, request rendezvous.Request, body func(*wire.Writer)) error {
	_, err := p.post(ctx, p.Wait, request, body)
	return err
}

// Handshake starts a collective call of this engine: see [rendezvous.Member.Meet].
func (p *Peers) Handshake(ctx context.Context, request rendezvous.Request, body func(*wire.Writer)) ([]rendezvous.Post, error) {
	request.Failure = cmp.Or(request.Failure, p.Life.BetweenPasses())
	posts, err := p.post(ctx, p.Meet, request, body)
	if _, refused := errors.AsType[*rendezvous.RankError](err); refused && posts != nil {
		err = fmt.Errorf("%s refused: %w", request.Call, err)
	}
	return posts, err
}

type waitFunc func(context.Context, rendezvous.Request, func() []byte) ([]rendezvous.Post, error)

func (p *Peers) post(ctx context.Context, wait waitFunc, request rendezvous.Request, body func(*wire.Writer)) ([]rendezvous.Post, error) {
	if p.Size() > 1 {
		defer trace.From(ctx).Begin(trace.Wait, request.Call).End()
	}
	request.Service = p.Service
	return wait(ctx, request, func() []byte {
		var w wire.Writer
		body(&w)
		return w
	})
}

// Requests yields each rank whose post makes a call of this engine, and the body of that post.
func (p *Peers) Requests(posts []rendezvous.Post, call string) iter.Seq2[int, *wire.Reader] {
	return func(yield func(int, *wire.Reader) bool) {
		for rank, post := range posts {
			if post.Service == p.Service && post.Call == call && !yield(rank, new(wire.Reader(post.Body))) {
				return
			}
		}
	}
}

// FailIf breaks the engine on all ranks if this rank alone has met an error, such as a disk's.
func (p *Peers) FailIf(err error) error {
	if err != nil && p.Life.Err() == nil {
		p.Announce(p.Service, err)
	}
	return p.Life.BreakIf(err)
}

// FailIfAny breaks the engine on all ranks if any of them has an error. All must call it together.
func (p *Peers) FailIfAny(ctx context.Context, mine error) error {
	return p.Life.BreakIf(p.Agree(ctx, mine))
}

// CallerError returns the error of a pin made for the caller. Lack of room is the caller's to mend; anything else is fatal.
func (p *Peers) CallerError(err error) error {
	if errors.Is(err, offload.ErrNoRoom) {
		return fmt.Errorf("%w; hold fewer leases, work by rows, or raise the budget", err)
	}
	return p.FailIf(err)
}

// A Route gives the buffers that a rank swaps with each other.
type Route func(peer int) (send, recv device.Buffer)

// A Collective is an exchange for one chunk that may go on while the caller computes. The zero Collective is none.
type Collective struct {
	Chunk *chunk.Chunk
	// Arrived takes in what was received. It is nil if that is already in place.
	Arrived func(*chunk.Pins)

	held chunk.Pins // the memory that the exchange uses
	wait func(context.Context) error
}

// Launch starts an exchange between all ranks, unless one of them could not prepare for it. It takes over the pins.
func (p *Peers) Launch(ctx context.Context, c *chunk.Chunk, held chunk.Pins, route Route) (Collective, error) {
	if err := p.FailIfAny(ctx, held.Err); err != nil {
		held.Release()
		return Collective{}, err
	}
	return Collective{Chunk: c, held: held, wait: p.start(route)}, nil
}

func (p *Peers) start(route Route) (wait func(context.Context) error) {
	send, recv := make([]device.Buffer, p.Size()), make([]device.Buffer, p.Size())
	for peer := range send {
		send[peer], recv[peer] = route(peer)
	}
	return p.Start(send, recv)
}

// Finish waits for a collective, if there is one, and leaves none. A failure of the exchange leaves the ranks' state in
// doubt, and so breaks the engine. Any other error is this rank's alone.
func (p *Peers) Finish(ctx context.Context, pending *Collective) error {
	c := *pending
	if *pending = (Collective{}); c.wait == nil {
		return nil
	}
	defer c.held.Release()
	waiting := trace.From(ctx).Begin(trace.Transfer, "exchange")
	err := p.Life.BreakIf(c.wait(ctx))
	if waiting.End(); err == nil && c.Arrived != nil {
		c.Arrived(&c.held)
	}
	return cmp.Or(err, c.held.Err)
}

// Abandon finishes a collective whose result is not wanted. Every rank has started it, so that needs nothing more of them.
func (p *Peers) Abandon(pending *Collective) {
	pending.Arrived = nil
	_ = p.Finish(context.Background(), pending)
}

// Transfer moves data between all ranks, unless one of them could not prepare for it, and waits for that.
func (p *Peers) Transfer(ctx context.Context, unprepared error, routes ...Route) (err error) {
	if err := p.FailIfAny(ctx, unprepared); err != nil {
		return err
	}
	pending := make([]Collective, len(routes))
	for i, route := range routes {
		pending[i].wait = p.start(route)
	}
	for i := range pending {
		err = cmp.Or(err, p.Finish(ctx, &pending[i]))
	}
	return err
}
