package zero

import (
	"cmp"
	"context"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/trace"
)

// A flight is an exchange for one chunk that may go on while the caller computes. The zero flight is none.
type flight struct {
	store   *store
	held    pins // the memory that the exchange uses
	wait    func(context.Context) error
	arrived func(*pins) // takes in what was received; nil if that is already in place
}

// A route gives the buffers that a rank swaps with each other.
type route func(peer int) (send, recv device.Buffer)

// launch starts an exchange between all ranks, unless one of them could not prepare for it. It takes over the pins.
func (e *Engine) launch(ctx context.Context, s *store, held pins, with route) (flight, error) {
	if err := e.agree(ctx, held.err); err != nil {
		held.release()
		return flight{}, err
	}
	return flight{store: s, held: held, wait: e.start(with)}, nil
}

func (e *Engine) start(with route) (wait func(context.Context) error) {
	send, recv := make([]device.Buffer, e.ranks), make([]device.Buffer, e.ranks)
	for peer := range send {
		send[peer], recv[peer] = with(peer)
	}
	return e.group.Start(send, recv)
}

// land ends a flight. A failure of the exchange leaves the ranks' state in doubt, and so breaks the engine.
// Any other error is this rank's alone.
func (e *Engine) land(ctx context.Context, slot *flight) error {
	f := *slot
	if *slot = (flight{}); f.wait == nil {
		return nil
	}
	defer f.held.release()
	waiting := trace.From(ctx).Begin(trace.Transfer, "exchange")
	err := e.breakIf(f.wait(ctx))
	if waiting.End(); err == nil && f.arrived != nil {
		f.arrived(&f.held)
	}
	return cmp.Or(err, f.held.err)
}

// abandon ends a flight whose result is not wanted. Every rank has started it, so that needs nothing more of them.
func (e *Engine) abandon(slot *flight) {
	slot.arrived = nil
	_ = e.land(context.Background(), slot)
}

// exchange moves data between all ranks, unless one of them could not prepare for it, and waits for that.
func (e *Engine) exchange(ctx context.Context, unprepared error, routes ...route) (err error) {
	if err := e.agree(ctx, unprepared); err != nil {
		return err
	}
	flights := make([]flight, len(routes))
	for i, with := range routes {
		flights[i].wait = e.start(with)
	}
	for i := range flights {
		err = cmp.Or(err, e.land(ctx, &flights[i]))
	}
	return err
}
