// Package gather brings the values of dense chunks from the ranks that own them, and publishes a shard's new weights to
// the ranks that hold a copy.
package gather

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/host/forecast"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
	"github.com/zeroshard/zeroshard/offload"
)

// A Gatherer owns the gathered copies of chunks, and the gather that is in flight.
type Gatherer struct {
	peers  *engine.Peers
	shards *engine.Shards

	window   []gathered // the least recently used first
	prefetch engine.Collective
	order    accessOrder
}

// New returns a Gatherer that has gathered nothing.
func New(peers *engine.Peers, shards *engine.Shards) *Gatherer {
	g := &Gatherer{peers: peers, shards: shards, order: accessOrder{chunks: make([]forecast.Item[*chunk.Chunk], len(shards.Chunks))}}
	g.order.history.Record(&g.order.passEnd, nil, 0)
	return g
}

// Prefetching reports whether a gather is going on behind the caller.
func (g *Gatherer) Prefetching() bool { return g.prefetch.Chunk != nil }

// Close drops all gathered copies.
func (g *Gatherer) Close() {
	g.peers.Abandon(&g.prefetch)
	for len(g.window) > 0 {
		g.Reshard(g.window[0].chunk)
	}
}

// Cuts implements [engine.Access]. A row that straddles chunks is a slab by itself.
func (g *Gatherer) Cuts(s engine.Selection) (cuts []int) {
	row := s.Tensor.Row
	for _, part := range s.Parts() {
		cuts = append(cuts, part.Within.Hi/row, (part.Within.Hi+row-1)/row)
	}
	return cuts
}

// Lease implements [engine.Access]. It returns a view of the chunk that the selection lies in, or else a copy.
func (g *Gatherer) Lease(ctx context.Context, s engine.Selection, held *chunk.Pins) (device.Buffer, error) {
	parts := s.Parts()
	if len(parts) == 1 && !g.fewRemoteRows(parts[0]) {
		whole, err := g.unshard(ctx, parts[0].Chunk)
		if err != nil {
			return device.Buffer{}, err
		}
		weights := held.Read(whole)
		if held.Err != nil {
			return device.Buffer{}, g.peers.CallerError(held.Err)
		}
		return weights.At(parts[0].Span), nil
	}
	joined := held.Scratch(s.Span, s.Tensor.Precision).Buffer
	err := g.peers.CallerError(held.Err)
	for i := 0; i < len(parts) && err == nil; i++ {
		err = g.fetch(ctx, request{chunk: parts[i].Chunk, which: chunk.WeightsPlane, span: parts[i].Span}, parts[i].Of(joined))
	}
	return joined, err
}

// fewRemoteRows reports whether a part is a small share of its fragment, in a chunk that would have to be gathered.
// Such a lookup, as in an embedding, says nothing of what will be wanted next.
func (g *Gatherer) fewRemoteRows(p engine.Part) bool {
	const share = 8
	return p.Span.Len()*share <= p.Len() && p.Chunk.Weights.Span != p.Chunk.Whole && g.find(p.Chunk) < 0
}

// Read implements [engine.Access], a chunk at a time.
func (g *Gatherer) Read(ctx context.Context, s engine.Selection, which chunk.PlaneName, dst []float32) error {
	for _, part := range s.Parts() {
		if err := g.read(ctx, request{chunk: part.Chunk, which: which, span: part.Span}, dst[part.Within.Lo:part.Within.Hi]); err != nil {
			return err
		}
	}
	return nil
}

// read copies from where the plane lies, if this rank has all of it.
func (g *Gatherer) read(ctx context.Context, r request, dst []float32) error {
	held := g.shards.Pins(ctx, r.chunk) // first: there may be no room for an update beside the scratch memory
	defer held.Release()
	plane := r.chunk.Plane(r.which)
	if plane.Span != r.chunk.Whole && held.Err == nil {
		return g.shards.ReadThrough(g.peers, dst, r.span, plane.DType, func(scratch device.Buffer) error { return g.fetch(ctx, r, scratch) })
	}
	if r.which != chunk.GradPlane {
		held.Near(offload.Read, []*chunk.Plane{plane})
	}
	if values := r.pin(&held); held.Err == nil {
		held.Err = values.At(r.span).ReadFloats(dst)
	}
	return g.peers.FailIf(held.Err)
}

const call = "a read of weights"

// A request asks for a range of one plane of a chunk, whichever ranks hold it.
type request struct {
	chunk    *chunk.Chunk
	which    chunk.PlaneName
	span     chunk.Range
	prefetch bool // the values are not needed yet, and so stay in flight
}

// pin holds this rank's part of the plane.
func (r request) pin(held *chunk.Pins) chunk.View {
	if r.which == chunk.GradPlane {
		return r.chunk.Grad.Read(held, r.span)
	}
	return held.Read(r.chunk.Plane(r.which))
}

// fetch fills dst, which is in the device's memory and has the plane's type.
func (g *Gatherer) fetch(ctx context.Context, r request, dst device.Buffer) error {
	if r.chunk.Plane(r.which).Span == r.chunk.Whole {
		held := g.shards.Pins(ctx, r.chunk)
		defer held.Release()
		if source := r.pin(&held); held.Err == nil {
			compute.Launch(g.shards.On, compute.Convert{Dst: dst, Src: source.At(r.span)})
		}
		return g.peers.FailIf(held.Err)
	}
	return g.peers.Ask(ctx, rendezvous.Request{Urgency: rendezvous.Now, Call: call, Buffer: dst}, func(w *wire.Writer) {
		w.Int(r.chunk.ID, int(r.which), r.span.Lo, r.span.Hi)
		w.Bool(r.prefetch)
	})
}

// Serve makes one exchange for each distinct request in a round, so ranks that want the same thing make an all-gather.
func (g *Gatherer) Serve(ctx context.Context, posts []rendezvous.Post) error {
	wanted := make([]request, len(posts))
	for rank, r := range g.peers.Requests(posts, call) {
		wanted[rank] = request{g.shards.Chunks[r.Int()], chunk.PlaneName(r.Int()), chunk.Range{Lo: r.Int(), Hi: r.Int()}, r.Bool()}
	}
	for rank, r := range wanted {
		if r.chunk != nil && slices.Index(wanted, r) == rank {
			if err := g.serve(ctx, r, wanted, chunk.View{Span: r.span, Buffer: posts[g.shards.Rank].Buffer}); err != nil {
				return err
			}
		}
	}
	return nil
}

// serve sends this rank's shard to the ranks that made a request. If it is one of them, dst receives the result.
func (g *Gatherer) serve(ctx context.Context, r request, wanted []request, dst chunk.View) error {
	if r.prefetch {
		if err := g.peers.Finish(ctx, &g.prefetch); err != nil {
			return err
		}
	}
	held, own := g.shards.Pins(ctx, r.chunk), r.span.Intersect(r.chunk.Shard)
	var source chunk.View
	if own.Len() > 0 {
		source = r.pin(&held)
	}
	pending, err := g.peers.Launch(ctx, r.chunk, held, func(peer int) (send, recv device.Buffer) {
		if wanted[peer] == r {
			send = source.At(own)
		}
		if wanted[g.shards.Rank] == r {
			recv = dst.At(r.span.Intersect(r.chunk.ShardOf(peer)))
		}
		return send, recv
	})
	if r.prefetch {
		g.prefetch = pending
		return err
	}
	return cmp.Or(err, g.peers.Finish(ctx, &pending))
}
