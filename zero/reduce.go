package zero

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/wire"
)

// reduceReady sends on its way every outbox that need wait no longer. A chunk's next outboxes go together, once each
// rank has offered one or has nothing more to add; so what is summed with what never depends on timing.
func (e *Engine) reduceReady(ctx context.Context, statuses []status) error {
	queues := map[*store][][]manifest{} // by chunk, then rank
	var offered []*store
	for rank, status := range statuses {
		for _, m := range status.manifests {
			if queues[m.store] == nil {
				queues[m.store], offered = make([][]manifest, len(statuses)), append(offered, m.store)
			}
			queues[m.store][rank] = append(queues[m.store][rank], m)
		}
	}
	for _, s := range offered {
		for turn := range readyTurns(queues[s], statuses) {
			manifests := make([]manifest, len(statuses))
			for rank, queue := range queues[s] {
				if turn < len(queue) {
					manifests[rank] = queue[turn]
				}
			}
			if err := e.reduce(ctx, s, manifests); err != nil {
				return err
			}
		}
	}
	return nil
}

// readyTurns returns how many reductions the ranks' queues for one chunk allow now.
func readyTurns(queues [][]manifest, statuses []status) int {
	turns := 0
	for _, queue := range queues {
		turns = max(turns, len(queue))
	}
	for rank, queue := range queues {
		if !statuses[rank].idle {
			turns = min(turns, len(queue))
		}
	}
	return turns
}

// reduce sends each shard of one outbox from each rank to its owner, who adds them up. A rank with no outbox has the
// zero manifest. Bytes travel as they are and our own kernel sums them, so every transport gives the same result.
func (e *Engine) reduce(ctx context.Context, s *store, manifests []manifest) error {
	me := e.group.Rank()
	held := pins{account: e.work}
	defer held.release()
	var outgoing view
	if manifests[me].store != nil {
		i := slices.IndexFunc(e.outboxes, func(box *outbox) bool { return box.store == s })
		outgoing = held.read(e.outboxes[i].values)
		e.outboxes[i].values.page.Free()
		e.outboxes = slices.Delete(e.outboxes, i, i+1)
	}
	inbox, sums := held.scratch(s.whole, device.Float32), held.write(&s.grad.plane)

	sent := manifests[me].hull()
	received := make([]view, len(manifests))
	received[me] = outgoing
	err := e.exchange(ctx, held.err, func(peer int) (send, recv device.Buffer) {
		if peer == me {
			return send, recv
		}
		if m := manifests[peer]; m.store != nil {
			received[peer] = view{s.shard, inbox.at(s.shardOf(peer)).As(m.dtype)}
			recv = received[peer].at(m.hull().Intersect(s.shard))
		}
		return outgoing.at(sent.Intersect(s.shardOf(peer))), recv
	})
	if err != nil {
		return err
	}
	for _, f := range s.fragments {
		e.sumParcels(sums, f, manifests, received)
	}
	return nil
}

// sumParcels adds what the ranks sent for a fragment, in rank order. Usually they sent the same range, and that is one
// pass over memory.
func (e *Engine) sumParcels(sums view, f *fragment, manifests []manifest, received []view) {
	var span chunk.Range
	var sources []device.Buffer
	flush := func() {
		if len(sources) > 0 {
			f.store.grad.add(e.on, sums, f, span, sources...)
		}
	}
	for rank, m := range manifests {
		if m.store == nil {
			continue
		}
		for _, parcel := range m.parcels[f.index] {
			own := parcel.Intersect(f.store.shard)
			if own.Len() == 0 {
				continue
			}
			if own != span {
				flush()
				span, sources = own, nil
			}
			sources = append(sources, received[rank].at(own))
		}
	}
	flush()
}

// reduceLocalSums completes the gradient at stage 1, where ranks have kept theirs until it is needed.
// All ranks must call it together.
func (e *Engine) reduceLocalSums(ctx context.Context) error {
	if e.settings.Stage != Stage1 {
		return nil
	}
	for _, s := range e.stores {
		if s.local != s.grad {
			e.sealLocalSums(s)
		}
	}
	var w wire.Writer
	e.writeManifests(&w)
	messages, err := e.group.AllGather(ctx, w)
	if err != nil {
		return e.breakIf(err)
	}
	statuses := make([]status, len(messages))
	for rank := range statuses {
		statuses[rank] = status{idle: true, manifests: e.readManifests(&messages[rank])}
	}
	return e.reduceReady(ctx, statuses)
}
