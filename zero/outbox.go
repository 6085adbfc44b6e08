package zero

import (
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/compute"
	"github.com/zeroshard/zeroshard/internal/wire"
)

// An outbox holds this rank's gradients for one chunk, in their own type, until they are sent to the shards' owners.
// It is sealed when it is full, or when a gradient comes that it cannot take: nothing is ever summed in it, so each
// element is added to its shard in the order of the Adds and then of the ranks, wherever the chunks happen to end.
type outbox struct {
	manifest
	values  *plane
	filled  int
	offered bool
}

// A manifest says what an outbox holds. Every rank sees it.
type manifest struct {
	store   *store
	dtype   device.DType
	parcels [][]chunk.Range // by fragment
}

func newManifest(s *store, dtype device.DType) manifest {
	return manifest{s, dtype, make([][]chunk.Range, len(s.fragments))}
}

// deposit takes in a gradient for one part.
func (e *Engine) deposit(p part, grad device.Buffer) error {
	held := pins{account: e.work}
	defer held.release()
	local := p.store.local
	if local == nil {
		place := e.reserve(p, grad.DType(), &held)
		if held.err != nil {
			return held.err
		}
		return e.copy(place, grad)
	}
	values := held.write(&local.plane)
	if !e.on.Holds(grad) {
		if staged := held.scratch(p.span, grad.DType()).buffer; held.err == nil {
			grad, held.err = staged, e.copy(staged, grad)
		}
	}
	if held.err == nil {
		local.add(e.on, values, p.fragment, p.span, grad)
	}
	return held.err
}

// copy copies from any device to the engine's, without waiting if it can.
func (e *Engine) copy(dst, src device.Buffer) error {
	if !e.on.Holds(src) {
		return device.Copy(dst, src)
	}
	compute.Launch(e.on, compute.Convert{Dst: dst, Src: src})
	return nil
}

// reserve returns a place for a part's gradient in its chunk's outbox, which the caller must fill before that is offered.
func (e *Engine) reserve(p part, dtype device.DType, held *pins) device.Buffer {
	s, box := p.store, p.store.outbox
	taken := func(r chunk.Range) bool { return r.Intersect(p.span).Len() > 0 }
	if box == nil || box.dtype != dtype || slices.ContainsFunc(box.parcels[p.index], taken) {
		box = &outbox{manifest: newManifest(s, dtype), values: newPlane(e.work, s.whole, dtype)}
	}
	values := held.write(box.values)
	if held.err != nil {
		if box != s.outbox {
			box.values.page.Free()
		}
		return device.Buffer{}
	}
	if box != s.outbox {
		e.seal(s)
		s.outbox = box
	}
	box.parcels[p.index] = append(box.parcels[p.index], p.span)
	if box.filled += p.span.Len(); box.filled == s.filled {
		e.seal(s)
	}
	return values.at(p.span)
}

// seal queues the outbox that a chunk is filling, if there is one.
func (e *Engine) seal(s *store) {
	if s.outbox != nil {
		e.outboxes, s.outbox = append(e.outboxes, s.outbox), nil
	}
}

// sealLocalSums queues what stage 1 has summed on this rank, and starts the sums afresh.
func (e *Engine) sealLocalSums(s *store) {
	box := &outbox{manifest: newManifest(s, device.Float32), values: new(s.local.plane)}
	for _, f := range s.fragments {
		if s.local.state(f) != absent {
			box.parcels[f.index], box.filled = []chunk.Range{f.Range}, box.filled+f.Len()
		}
	}
	if box.filled > 0 {
		e.outboxes = append(e.outboxes, box)
		s.local.page = e.work.NewPage(s.local.bytes())
		s.local.clear()
	}
}

// dropOutboxes forgets the gradients that have not been sent.
func (e *Engine) dropOutboxes() {
	for _, s := range e.stores {
		e.seal(s)
	}
	for _, box := range e.outboxes {
		box.values.page.Free()
	}
	e.outboxes = nil
}

func (e *Engine) writeManifests(w *wire.Writer) {
	ready := e.outboxes
	if e.pass != nil && len(e.pass.loans) > 0 {
		ready = nil // the caller may still be writing in them
	}
	w.Int(len(ready))
	for _, box := range ready {
		w.Int(box.store.id, int(box.dtype))
		for _, parcels := range box.parcels {
			w.Int(len(parcels))
			for _, r := range parcels {
				w.Int(r.Lo, r.Hi)
			}
		}
	}
}

func (e *Engine) readManifests(r *wire.Reader) []manifest {
	manifests := make([]manifest, r.Int())
	for i := range manifests {
		m := newManifest(e.stores[r.Int()], device.DType(r.Int()))
		for f := range m.parcels {
			for range r.Int() {
				m.parcels[f] = append(m.parcels[f], chunk.Range{Lo: r.Int(), Hi: r.Int()})
			}
		}
		manifests[i] = m
	}
	return manifests
}

// hull returns the least range that has every parcel.
func (m manifest) hull() chunk.Range {
	var hull chunk.Range
	for _, parcels := range m.parcels {
		for _, r := range parcels {
			if hull.Len() == 0 {
				hull = r
			}
			hull = chunk.Range{Lo: min(hull.Lo, r.Lo), Hi: max(hull.Hi, r.Hi)}
		}
	}
	return hull
}
