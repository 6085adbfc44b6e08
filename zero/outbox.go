package zero

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/chunk"
	"github.com/zeroshard/zeroshard/internal/wire"
)

// An outbox holds this rank's gradients for one chunk until they are sent to the shards' owners. Nothing is summed in
// it: a gradient that finds its place taken sends the outbox on its way first. So each element is added to its shard
// in the order of the Adds and then of the ranks, wherever the chunks happen to end.
type outbox struct {
	plane   // has room for float32, and takes the type of its first gradient
	parcels []parcel
	filled  int // elements in the parcels
	loans   int // that are being written in it, and become parcels when they are committed
}

// A parcel is a range of one fragment that has a gradient in an outbox. An outbox keeps its parcels in order.
type parcel struct {
	chunk.Range
	fragment int
}

// find returns where a parcel for r goes, and whether that place is free.
func (o *outbox) find(r chunk.Range) (i int, free bool) {
	i, _ = slices.BinarySearchFunc(o.parcels, r.Lo, func(p parcel, lo int) int { return p.Hi - 1 - lo })
	return i, i == len(o.parcels) || o.parcels[i].Lo >= r.Hi
}

// takes reports whether a gradient can go in now, without rounding.
func (o *outbox) takes(r chunk.Range, dtype device.DType) bool {
	_, free := o.find(r)
	return o.filled == 0 || free && (o.dtype == dtype || o.dtype == device.Float32)
}

// put records a gradient that has been written, as part of a neighbouring parcel if it can.
func (o *outbox) put(p part) {
	i, _ := o.find(p.span)
	switch {
	case i > 0 && o.parcels[i-1].fragment == p.index && o.parcels[i-1].Hi == p.span.Lo:
		o.parcels[i-1].Hi = p.span.Hi
	case i < len(o.parcels) && o.parcels[i].fragment == p.index && o.parcels[i].Lo == p.span.Hi:
		o.parcels[i].Lo = p.span.Lo
	default:
		o.parcels = slices.Insert(o.parcels, i, parcel{p.span, p.index})
	}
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

// A manifest says what one rank's outbox holds.
type manifest struct {
	dtype   device.DType
	parcels []parcel
}

// manifest describes what this rank has to send for a chunk. At stage 1 that is its own sums.
func (s *store) manifest() (manifest, *plane) {
	if s.outbox != nil {
		return manifest{s.outbox.dtype, s.outbox.parcels}, &s.outbox.plane
	}
	m := manifest{dtype: device.Float32}
	for _, f := range s.fragments {
		if s.local.state(f) != absent {
			m.parcels = append(m.parcels, parcel{f.Range, f.index})
		}
	}
	return m, &s.local.plane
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

func (m manifest) write(w *wire.Writer) {
	w.Int(int(m.dtype), len(m.parcels))
	for _, p := range m.parcels {
		w.Int(p.Lo, p.Hi, p.fragment)
	}
}

func readManifest(r *wire.Reader) manifest {
	m := manifest{device.DType(r.Int()), make([]parcel, r.Int())}
	for i := range m.parcels {
		m.parcels[i] = parcel{chunk.Range{Lo: r.Int(), Hi: r.Int()}, r.Int()}
	}
	return m
}

// hull returns the least range that has every parcel.
func (m manifest) hull() chunk.Range {
	if len(m.parcels) == 0 {
		return chunk.Range{}
	}
	return chunk.Range{Lo: m.parcels[0].Lo, Hi: m.parcels[len(m.parcels)-1].Hi}
}
