package gather

import (
	"cmp"
	"context"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/offload"
)

// All ranks must call the methods here together.

// Publish ends a change that all ranks have made to their shards within span, or have failed to. Where ranks hold the
// whole of the weights, it all-gathers them.
func (g *Gatherer) Publish(ctx context.Context, c *chunk.Chunk, span chunk.Range, failure error) error {
	if c.Weights.Span == c.Shard {
		return g.peers.FailIfAny(ctx, failure)
	}
	held := chunk.Pins{Account: g.shards.Work, Err: failure}
	defer held.Release()
	weights := held.Write(c.Weights)
	var routes []engine.Route
	for _, run := range c.Weights.Runs(span) {
		routes = append(routes, func(peer int) (send, recv device.Buffer) {
			if peer == g.shards.Rank {
				return send, recv
			}
			return weights.At(run.Intersect(c.Shard)), weights.At(run.Intersect(c.ShardOf(peer)))
		})
	}
	return g.peers.Transfer(ctx, held.Err, routes...)
}

// Fill has fill replace this rank's shard of the master and weights of each chunk that is wanted, and leaves no copy of them stale.
func (g *Gatherer) Fill(ctx context.Context, wanted func(*chunk.Chunk) bool, fill func(c *chunk.Chunk, master, weights chunk.View) error) (err error) {
	change := func(c *chunk.Chunk) error {
		return g.shards.ChangeMaster(ctx, c, func(master, weights chunk.View) error { return fill(c, master, weights) })
	}
	for _, c := range g.shards.Chunks[:g.shards.Shared] {
		if !wanted(c) {
			continue
		}
		g.Reshard(c)
		if err := g.Publish(ctx, c, c.Whole, change(c)); err != nil {
			return err
		}
	}
	for _, c := range g.shards.Chunks[g.shards.Shared:] {
		if err = cmp.Or(err, context.Cause(ctx)); err == nil && wanted(c) {
			err = change(c)
		}
	}
	return g.peers.FailIfAny(ctx, err)
}

// WriteWeights implements [engine.Access].
func (g *Gatherer) WriteWeights(ctx context.Context, s engine.Selection, which chunk.PlaneName, src []float32) error {
	for _, part := range s.Parts() {
		g.Reshard(part.Chunk)
		if err := g.Publish(ctx, part.Chunk, part.Span, g.writeShard(ctx, part, which, src)); err != nil {
			return err
		}
	}
	return nil
}

func (g *Gatherer) writeShard(ctx context.Context, part engine.Part, which chunk.PlaneName, src []float32) error {
	own, values := part.InShard(src)
	if which == chunk.MasterPlane {
		return g.shards.ChangeMaster(ctx, part.Chunk, func(master, weights chunk.View) error {
			defer part.Chunk.Cast(master, weights, own)
			return master.At(own).WriteFloats(values)
		})
	}
	held := g.shards.Pins(ctx, part.Chunk)
	defer held.Release()
	if weights := held.InPlace(part.Chunk.Weights, offload.Write); held.Err == nil {
		return weights.At(own).WriteFloats(values)
	}
	return held.Err
}

// BroadcastBuffers gives all ranks the replicated chunks of rank 0.
func (g *Gatherer) BroadcastBuffers(ctx context.Context) (err error) {
	for _, c := range g.shards.Chunks {
		if c.Kind != chunk.Replicated || g.shards.Ranks == 1 || err != nil {
			continue
		}
		held := g.shards.Pins(ctx, c)
		values, leads := held.Write(c.Weights).Buffer, g.shards.Rank == 0
		err = g.peers.Transfer(ctx, held.Err, func(peer int) (send, recv device.Buffer) {
			switch {
			case leads && peer != 0:
				send = values
			case !leads && peer == 0:
				recv = values
			}
			return send, recv
		})
		held.Release()
	}
	return err
}
