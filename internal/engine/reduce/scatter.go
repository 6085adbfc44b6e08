package reduce

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

const callOffer = "a backward pass"

// offer asks the ranks to reduce a chunk. Unless it is urgent, they do so only if none of them is still filling its
// buffer; otherwise this one waits in the pool for the last of them, or for the end of the pass.
func (r *Reducer) offer(ctx context.Context, c *chunk.Chunk, urgent bool) error {
	return r.peers.Ask(ctx, rendezvous.Request{Urgency: rendezvous.Soon, Call: callOffer}, func(w *wire.Writer) {
		w.Int(c.ID)
		w.Bool(urgent)
	})
}

// ServeOffers handles a round in which no rank wants a gather. So each rank's place in its own sequence of Adds is
// fixed, and what is summed with what never depends on timing or on a budget.
func (r *Reducer) ServeOffers(ctx context.Context, posts []rendezvous.Post) error {
	r.Begun = true
	var offered []*chunk.Chunk
	urgent := map[*chunk.Chunk]bool{}
	for _, body := range r.peers.Requests(posts, callOffer) {
		c := r.shards.Chunks[body.Int()]
		if !slices.Contains(offered, c) {
			offered = append(offered, c)
		}
		urgent[c] = body.Bool() || urgent[c]
	}
	mine := posts[r.shards.Rank]
	idle := mine.Service == r.peers.Service && mine.Urgency >= rendezvous.Idle
	for _, c := range offered {
		if err := r.reduce(ctx, c, urgent[c] || idle || r.buffers[c.ID].filled == c.Filled); err != nil {
			return err
		}
	}
	return nil
}

// reduceAll reduces every chunk that has gradients waiting on some rank. All ranks must call it together.
func (r *Reducer) reduceAll(ctx context.Context) error {
	var w wire.Writer
	for _, c := range r.shards.Chunks {
		if mine, _ := r.unsent(c); len(mine.pieces) > 0 {
			w.Int(c.ID)
		}
	}
	messages, err := r.peers.AllGather(ctx, w)
	if err != nil {
		return r.peers.Life.BreakIf(err)
	}
	waiting := make([]bool, len(r.shards.Chunks))
	for _, ids := range messages {
		for len(ids) > 0 {
			waiting[ids.Int()] = true
		}
	}
	for _, c := range r.shards.Chunks {
		if waiting[c.ID] {
			if err := r.reduce(ctx, c, true); err != nil {
				return err
			}
		}
	}
	return r.peers.FailIfAny(ctx, r.peers.Finish(ctx, &r.reducing))
}

// unsent describes what this rank has to send for a chunk, and returns its plane. At stage 1 that is its own sums.
func (r *Reducer) unsent(c *chunk.Chunk) (contents, *chunk.Plane) {
	switch {
	case c.ReduceBuffer != nil:
		return r.buffers[c.ID].contents, c.ReduceBuffer
	case c.Local == c.Grad: // it has no dense gradient, or there is one rank
		return contents{}, nil
	}
	sums := contents{dtype: device.Float32}
	for _, f := range c.Fragments {
		if c.Local.Has(f) {
			sums.pieces.add(f, f.Range)
		}
	}
	return sums, c.Local.Plane
}

// reduce starts to send each rank's gradients for a chunk to the shards' owners, if all ranks are ready. They add them
// up when the next reduction starts, when the buffer is needed again, or at the end of the pass. That is the order in
// which they started, so no bit depends on timing.
func (r *Reducer) reduce(ctx context.Context, c *chunk.Chunk, ready bool) error {
	mine, plane := r.unsent(c)
	all, err := r.shareContents(ctx, mine, ready)
	if all == nil {
		return err
	}
	held := chunk.Pins{Account: r.shards.Work, Err: cmp.Or(r.peers.Finish(ctx, &r.reducing), r.shards.FinishUpdate(ctx, c))}
	me, received := r.shards.Rank, make([]chunk.View, len(all))
	if len(mine.pieces) > 0 {
		received[me] = held.Read(plane).As(mine.dtype)
	}
	arrivals := held.Scratch(c.Whole, device.Float32)
	r.reducing, err = r.peers.Launch(ctx, c, held, func(peer int) (send, recv device.Buffer) {
		if peer == me {
			return send, recv
		}
		// What lies between pieces travels too, and is ignored.
		received[peer] = chunk.View{Span: c.Shard, Buffer: arrivals.At(c.ShardOf(peer))}.As(cmp.Or(all[peer].dtype, device.Float32))
		return received[me].At(mine.pieces.hull().Intersect(c.ShardOf(peer))), received[peer].At(all[peer].pieces.hull().Intersect(c.Shard))
	})
	r.dropUnsent(c)
	r.reducing.Arrived = func(held *chunk.Pins) {
		if sums := held.Write(c.Grad.Plane); held.Err == nil {
			sum(c, sums, all, received)
		}
		held.Release()
		if left, _ := r.unsent(c); len(left.pieces) == 0 { // a loan may have been committed meanwhile
			plane.Page().Discard()
		}
	}
	return err
}

// shareContents returns what every rank has to send, or nil if some rank is not ready.
func (r *Reducer) shareContents(ctx context.Context, mine contents, ready bool) ([]contents, error) {
	var w wire.Writer
	if ready {
		w.Int(int(mine.dtype))
		for _, p := range mine.pieces {
			w.Int(p.Lo, p.Hi)
		}
	}
	messages, err := r.peers.AllGather(ctx, w)
	if err != nil || slices.ContainsFunc(messages, func(m wire.Reader) bool { return len(m) == 0 }) {
		return nil, r.peers.Life.BreakIf(err)
	}
	all := make([]contents, len(messages))
	for rank, m := range messages {
		for all[rank].dtype = device.DType(m.Int()); len(m) > 0; {
			all[rank].pieces = append(all[rank].pieces, chunk.Range{Lo: m.Int(), Hi: m.Int()})
		}
	}
	return all, nil
}

// sum adds what the ranks sent to this rank's shard, in rank order. Usually they sent the same range of a fragment, and
// then one pass over memory sums it and replaces its entry in the ledger.
func sum(c *chunk.Chunk, sums chunk.View, all []contents, received []chunk.View) {
	var sources []device.Buffer
	for _, f := range c.Fragments {
		own, last := f.Own(), chunk.Range{}
		flush := func() {
			if len(sources) > 0 {
				c.Grad.Add(sums, f, last, slices.Clone(sources)...) // A device may read them later.
				sources = sources[:0]
			}
		}
		for rank, sent := range all {
			for i, _ := sent.pieces.find(own); i < len(sent.pieces) && sent.pieces[i].Lo < own.Hi; i++ {
				if r := sent.pieces[i].Intersect(own); r != last {
					flush()
					last = r
				}
				sources = append(sources, received[rank].At(last))
			}
		}
		flush()
	}
}

// contents says what one rank has to send for a chunk.
type contents struct {
	dtype  device.DType
	pieces pieces
}

// pieces are the ranges of a chunk that a rank has gradients for, in order. They run on across padding, so those of
// a whole chunk are one range, and what ranks tell each other does not grow with the number of tensors.
type pieces []chunk.Range

// find returns where r goes, and whether that place is free.
func (ps pieces) find(r chunk.Range) (i int, free bool) {
	i, _ = slices.BinarySearchFunc(ps, r.Lo, func(p chunk.Range, lo int) int { return p.Hi - 1 - lo })
	return i, i == len(ps) || ps[i].Lo >= r.Hi
}

// add takes in a free range of a fragment.
func (ps *pieces) add(f *chunk.Fragment, r chunk.Range) {
	if rest := f.Chunk.Fragments[f.Index+1:]; r.Hi == f.Hi && len(rest) > 0 {
		r.Hi = rest[0].Lo
	}
	first, _ := ps.find(r)
	end := first
	if end < len(*ps) && (*ps)[end].Lo == r.Hi {
		r.Hi, end = (*ps)[end].Hi, end+1
	}
	if first > 0 && (*ps)[first-1].Hi == r.Lo {
		r.Lo, first = (*ps)[first-1].Lo, first-1
	}
	*ps = slices.Replace(*ps, first, end, r)
}

// hull returns the least range that has every piece.
func (ps pieces) hull() chunk.Range {
	if len(ps) == 0 {
		return chunk.Range{}
	}
	return chunk.Range{Lo: ps[0].Lo, Hi: ps[len(ps)-1].Hi}
}
