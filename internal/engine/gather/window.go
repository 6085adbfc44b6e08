package gather

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/internal/host/forecast"
)

// gathered is a chunk's whole weights, which stage 3 keeps for the next parameters in it.
type gathered struct {
	chunk      *chunk.Chunk
	weights    *chunk.Plane
	pins       *chunk.Pins
	prefetched bool // it has not been used yet
}

// unshard returns a plane with all of a chunk's weights, and starts to gather the chunk that is likely to come next.
func (g *Gatherer) unshard(ctx context.Context, c *chunk.Chunk) (*chunk.Plane, error) {
	if c.Weights.Span == c.Whole {
		return c.Weights, g.peers.FailIf(g.shards.FinishUpdate(ctx, c))
	}
	weights, err := g.admit(ctx, c, false)
	if err == nil && g.prefetch.Chunk == c {
		err = g.peers.Finish(ctx, &g.prefetch)
	}
	if err == nil && g.order.visit(c) {
		err = g.prefetchNext(ctx)
	}
	return weights, err
}

// Reshard drops a chunk's gathered weights, if they are kept. Leases on them stay valid.
// Afterwards no gather is reading this rank's shard of the chunk.
func (g *Gatherer) Reshard(c *chunk.Chunk) {
	if g.prefetch.Chunk == c {
		g.peers.Abandon(&g.prefetch)
	}
	if i := g.find(c); i >= 0 {
		g.window[i].weights.Page().Free()
		g.window[i].pins.Release()
		g.window = slices.Delete(g.window, i, i+1)
	}
}

// admit makes a chunk the latest in the window. After a prefetch its weights may still be on their way.
func (g *Gatherer) admit(ctx context.Context, c *chunk.Chunk, prefetch bool) (*chunk.Plane, error) {
	if i := g.find(c); i >= 0 {
		kept := g.window[i]
		kept.prefetched = prefetch
		g.window = append(slices.Delete(g.window, i, i+1), kept)
		return kept.weights, nil
	}
	if len(g.window) == g.shards.Window() {
		g.Reshard(g.window[0].chunk)
	}
	fresh := gathered{c, chunk.NewPlane(g.shards.Work, c.Whole, c.Precision), &chunk.Pins{Account: g.shards.Work}, prefetch}
	g.window = append(g.window, fresh)
	dst := fresh.pins.Write(fresh.weights)
	err := g.peers.FailIf(fresh.pins.Err)
	if err == nil {
		err = g.fetch(ctx, request{c, chunk.WeightsPlane, c.Whole, prefetch}, dst.Buffer)
	}
	if err != nil {
		g.Reshard(c)
	}
	return fresh.weights, err
}

func (g *Gatherer) find(c *chunk.Chunk) int {
	return slices.IndexFunc(g.window, func(kept gathered) bool { return kept.chunk == c })
}

// prefetchNext starts to gather the first of the coming chunks that will not be in the window, unless one is waiting.
// A wrong forecast costs one gather.
func (g *Gatherer) prefetchNext(ctx context.Context) error {
	if slices.ContainsFunc(g.window, func(kept gathered) bool { return kept.prefetched }) {
		return nil
	}
	const streak, furthest = 2, 16
	leaving := len(g.window) - g.shards.Window() // the index of the chunk that would make room, if it is 0
	for c := range forecast.Upcoming(slices.Values([]*forecast.History[*chunk.Chunk]{&g.order.history}), streak, furthest, 0) {
		if c == nil { // A step may come after the pass, and make the weights stale.
			break
		}
		if i := g.find(c); i < 0 || i == leaving {
			_, err := g.admit(ctx, c, true)
			return err
		}
	}
	return nil
}

// An accessOrder is the history of the chunks that a rank has read, with nil for the end of a backward pass.
type accessOrder struct {
	history forecast.History[*chunk.Chunk]
	chunks  []forecast.Item[*chunk.Chunk]
	passEnd forecast.Item[*chunk.Chunk]
	last    *chunk.Chunk
}

// visit records an access, unless it repeats the last, and reports whether it did.
func (o *accessOrder) visit(c *chunk.Chunk) bool {
	if c == o.last {
		return false
	}
	item := &o.passEnd
	if o.last = c; c != nil {
		item = &o.chunks[c.ID]
	}
	o.history.Record(item, c, 0)
	return true
}

// EndPass is called when a backward pass has ended.
func (g *Gatherer) EndPass() { g.order.visit(nil) }
