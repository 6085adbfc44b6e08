package zero

import (
	"cmp"
	"context"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/compute"
)

// changeMaster changes weights so that no copy of them is left stale. All ranks call it together: after any update that
// is due, change brings this rank's shard of the master and the weights up to date within span. Then ranks that hold
// whole weights swap their shards, and gathered copies are dropped.
func (e *Engine) changeMaster(ctx context.Context, s *store, span chunk.Range, change func(master, weights view) error) error {
	e.forgetGathered(s)
	held := e.enter(ctx, s)
	defer held.release()
	weights, err := held.change(s, change)
	if s.weights.span == s.shard {
		return e.agree(ctx, err)
	}
	var routes []route
	for _, run := range s.weights.runs(span) {
		routes = append(routes, func(peer int) (send, recv device.Buffer) {
			if peer == e.group.Rank() {
				return send, recv
			}
			return weights.at(run.Intersect(s.shard)), weights.at(run.Intersect(s.shardOf(peer)))
		})
	}
	return e.exchange(ctx, err, routes...)
}

// fillShards is changeMaster for all of every chunk. All ranks must call it together.
func (e *Engine) fillShards(ctx context.Context, fill func(s *store, master, weights view) error) error {
	var own error // in chunks that the other ranks know nothing of, which come last
	for _, s := range e.stores {
		change := func(master, weights view) error { return fill(s, master, weights) }
		if s.kind != Sparse {
			if err := e.changeMaster(ctx, s, s.whole, change); err != nil {
				return err
			}
		} else if own = cmp.Or(own, context.Cause(ctx)); own == nil {
			held := e.enter(ctx, s)
			_, own = held.change(s, change)
			held.release()
		}
	}
	return e.agree(ctx, own)
}

// change pins a chunk's master and weights for writing, calls change on them, and returns the weights.
func (p *pins) change(s *store, change func(master, weights view) error) (view, error) {
	master, weights := p.write(s.master), p.write(s.weights)
	if p.err != nil {
		return view{}, p.err
	}
	return weights, change(master, weights)
}

// cast rounds a range of the master into the weights, unless they are the same memory.
func (e *Engine) cast(s *store, master, weights view, r chunk.Range) {
	if s.master != s.weights {
		compute.Launch(e.on, compute.Convert{Dst: weights.at(r), Src: master.at(r)})
	}
}
