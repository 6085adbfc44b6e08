package zero

import (
	"context"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
)

// An outbox holds this rank's gradients for one chunk until they are sent to the shards' owners. Nothing is summed in
// it: a gradient that finds its place taken sends the outbox on its way first. So each element is added to its shard
// in the order of the Adds and then of the ranks, wherever the chunks happen to end.
type outbox struct {
	plane   // has room for float32, and takes the type of its first gradient
	parcels parcels
	filled  int // elements that have a gradient
	loans   int // that are being written in it, and become parcels when they are committed
}

// takes reports whether a gradient can go in now, without rounding.
func (o *outbox) takes(r chunk.Range, dtype device.DType) bool {
	_, free := o.parcels.find(r)
	return o.filled == 0 || free && (o.dtype == dtype || o.dtype == device.Float32)
}

// put records a gradient that has been written.
func (o *outbox) put(p part) {
	o.parcels.add(p.fragment, p.span)
	o.filled += p.span.Len()
}

func (o *outbox) clear() {
	o.parcels, o.filled = o.parcels[:0], 0
	o.page.Discard() // unless a loan has it pinned
}

// release ends a loan, whose pin may have kept the page after its last parcel was sent.
func (o *outbox) release() {
	if o.loans--; o.filled == 0 {
		o.clear()
	}
}

// makeRoom readies a chunk's outbox for a part's gradient.
func (e *Engine) makeRoom(ctx context.Context, p part, dtype device.DType) error {
	box := p.store.outbox
	if !box.takes(p.span, dtype) {
		if err := e.offer(ctx, p.store, true); err != nil {
			return err
		}
	}
	if e.reducing.store == p.store {
		if err := e.failIf(e.land(ctx, &e.reducing)); err != nil {
			return err
		}
	}
	if box.filled == 0 && box.loans == 0 {
		box.dtype = dtype
	}
	return nil
}

// post records a gradient that has been written in its outbox, and offers the outbox once it is full.
func (e *Engine) post(ctx context.Context, p part) error {
	if p.store.outbox.put(p); p.store.outbox.filled < p.store.filled {
		return nil
	}
	return e.offer(ctx, p.store, false)
}

// dropUnsent forgets the gradients that only this rank has for a chunk.
func (s *store) dropUnsent() {
	if s.outbox != nil {
		s.outbox.clear()
	} else if s.local != s.grad {
		s.local.forget()
		s.local.page.Discard()
	}
}
