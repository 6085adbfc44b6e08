package zero

import (
	"cmp"
	"context"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/offload"
)

// shareWeights ends a change that all ranks have made to their shards within span, or have failed to.
func (e *Engine) shareWeights(ctx context.Context, s *store, span chunk.Range, failure error) error {
	if s.weights.span == s.shard {
		return e.agree(ctx, failure)
	}
	held := pins{account: e.work, err: failure}
	defer held.release()
	weights := held.write(s.weights)
	var routes []route
	for _, run := range s.weights.runs(span) {
		routes = append(routes, func(peer int) (send, recv device.Buffer) {
			if peer == e.group.Rank() {
				return send, recv
			}
			return weights.at(run.Intersect(s.shard)), weights.at(run.Intersect(s.shardOf(peer)))
		})
	}
	return e.exchange(ctx, held.err, routes...)
}

// fillShards has fill replace this rank's shard of every chunk's master and weights, and leaves no copy of them stale.
// All ranks must call it together.
func (e *Engine) fillShards(ctx context.Context, fill func(s *store, master, weights view) error) error {
	var own error // in chunks that the other ranks know nothing of, which come last
	for _, s := range e.stores {
		change := func(master, weights view) error { return fill(s, master, weights) }
		if s.kind != Sparse {
			e.forgetGathered(s)
			if err := e.shareWeights(ctx, s, s.whole, e.changeShard(ctx, s, change)); err != nil {
				return err
			}
		} else if own = cmp.Or(own, context.Cause(ctx)); own == nil {
			own = e.changeShard(ctx, s, change)
		}
	}
	return e.agree(ctx, own)
}

// changeShard calls change on a chunk's master and weights, pinned for writing where the master lives.
func (e *Engine) changeShard(ctx context.Context, s *store, change func(master, weights view) error) error {
	held := e.enter(ctx, s)
	defer held.release()
	if s.master != s.weights {
		held.near(offload.Write, []*plane{s.master}, s.weights)
	}
	master, weights := held.write(s.master), held.write(s.weights)
	if held.err != nil {
		return held.err
	}
	return change(master, weights)
}

// cast rounds a range of the master into the weights, unless they are the same memory.
func (s *store) cast(master, weights view, r chunk.Range) {
	if s.master != s.weights {
		compute.Launch(master.buffer.Device(), compute.Convert{Dst: weights.at(r), Src: master.at(r)})
	}
}
