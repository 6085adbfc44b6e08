package zero

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// offer asks the ranks to reduce a chunk. Unless it is urgent, they do so only if none of them is still filling its
// outbox; otherwise this one waits in the pool for the last of them, or for the end of the pass.
func (e *Engine) offer(ctx context.Context, s *store, urgent bool) error {
	_, err := e.wait(ctx, rendezvous.Soon, callOffer, func(w *wire.Writer) {
		w.Int(s.id)
		w.Bool(urgent)
	})
	return err
}

// serveOffers handles a round in which no rank wants a gather. So each rank's place in its own sequence of Adds is
// fixed, and what is summed with what never depends on timing or on a budget.
func (e *Engine) serveOffers(ctx context.Context, posts []rendezvous.Post) error {
	e.gradient.begun = true
	var offered []*store
	urgent := map[*store]bool{}
	for _, post := range posts {
		if r := wire.Reader(post.Body); post.Service == e.id && post.Call == callOffer {
			s := e.stores[r.Int()]
			if !slices.Contains(offered, s) {
				offered = append(offered, s)
			}
			urgent[s] = r.Bool() || urgent[s]
		}
	}
	mine := posts[e.group.Rank()]
	idle := mine.Service == e.id && mine.Urgency >= rendezvous.Idle
	for _, s := range offered {
		if err := e.reduce(ctx, s, urgent[s] || idle || s.outbox.filled == s.filled); err != nil {
			return err
		}
	}
	return nil
}

// reduceAll reduces every chunk that has gradients waiting on some rank. All ranks must call it together.
func (e *Engine) reduceAll(ctx context.Context) error {
	var w wire.Writer
	for _, s := range e.stores {
		if s.local == s.grad { // it is frozen, or there is one rank
			continue
		}
		if m, _ := s.manifest(); len(m.parcels) > 0 {
			w.Int(s.id)
		}
	}
	messages, err := e.group.AllGather(ctx, w)
	if err != nil {
		return e.breakIf(err)
	}
	waiting := make([]bool, len(e.stores))
	for _, r := range messages {
		for len(r) > 0 {
			waiting[r.Int()] = true
		}
	}
	for _, s := range e.stores {
		if waiting[s.id] {
			if err := e.reduce(ctx, s, true); err != nil {
				return err
			}
		}
	}
	return e.agree(ctx, e.land(ctx, &e.reducing))
}

// reduce starts to send each rank's gradients for a chunk to the shards' owners, if all ranks are ready. They add them
// up when the next reduction starts, when the outbox is needed again, or at the end of the pass.
// Bytes travel as they are and our own kernel sums them, so every transport gives the same result.
func (e *Engine) reduce(ctx context.Context, s *store, ready bool) error {
	mine, unsent := s.manifest()
	manifests, err := e.swapManifests(ctx, mine, ready)
	if manifests == nil {
		return err
	}
	held := pins{account: e.work, err: cmp.Or(e.land(ctx, &e.reducing), e.catchUp(ctx, s))}
	me, received := e.group.Rank(), make([]view, len(manifests))
	if len(mine.parcels) > 0 {
		received[me] = held.read(unsent)
	}
	inbox := held.scratch(s.whole, device.Float32)
	e.reducing, err = e.launch(ctx, s, held, func(peer int) (send, recv device.Buffer) {
		if peer == me {
			return send, recv
		}
		// What lies between parcels travels too, and is ignored.
		received[peer] = view{span: s.shard, buffer: inbox.at(s.shardOf(peer)).As(manifests[peer].dtype)}
		return received[me].at(mine.parcels.hull().Intersect(s.shardOf(peer))), received[peer].at(manifests[peer].parcels.hull().Intersect(s.shard))
	})
	s.dropUnsent()
	e.reducing.arrived = func(held *pins) {
		if sums := held.write(&s.grad.plane); held.err == nil {
			e.sumParcels(s, sums, manifests, received)
		}
		held.release()
		if left, _ := s.manifest(); len(left.parcels) == 0 { // a loan may have been committed meanwhile
			unsent.page.Discard()
		}
	}
	return err
}

// swapManifests returns every rank's manifest, or nil if some rank is not ready.
func (e *Engine) swapManifests(ctx context.Context, mine manifest, ready bool) ([]manifest, error) {
	var w wire.Writer
	if ready {
		mine.write(&w)
	}
	messages, err := e.group.AllGather(ctx, w)
	if err != nil || slices.ContainsFunc(messages, func(r wire.Reader) bool { return len(r) == 0 }) {
		return nil, e.breakIf(err)
	}
	manifests := make([]manifest, len(messages))
	for rank := range manifests {
		manifests[rank] = readManifest(&messages[rank])
	}
	return manifests, nil
}

// sumParcels adds what the ranks sent to this rank's shard, in rank order. Usually they sent the same range of a
// fragment, and that is one pass over memory.
func (e *Engine) sumParcels(s *store, sums view, manifests []manifest, received []view) {
	var sources []device.Buffer
	for _, f := range s.fragments {
		own, last := f.Intersect(s.shard), chunk.Range{}
		if own.Len() == 0 {
			continue
		}
		flush := func() {
			if len(sources) > 0 {
				s.grad.add(e.on, sums, f, last, slices.Clone(sources)...) // A device may read them later.
				sources = sources[:0]
			}
		}
		for rank, m := range manifests {
			for i, _ := m.parcels.find(own); i < len(m.parcels) && m.parcels[i].Lo < own.Hi; i++ {
				if r := m.parcels[i].Intersect(own); r != last {
					flush()
					last = r
				}
				sources = append(sources, received[rank].at(last))
			}
		}
		flush()
	}
}
