package zero

import (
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
	master, weights := held.write(s.master), held.write(s.weights)
	err := held.err
	if err == nil {
		err = change(master, weights)
	}
	if s.weights.span == s.shard {
		return e.agree(ctx, err)
	}
	return e.exchange(ctx, err, func(peer int) (send, recv device.Buffer) {
		if peer == e.group.Rank() {
			return send, recv
		}
		return weights.at(span.Intersect(s.shard)), weights.at(span.Intersect(s.shardOf(peer)))
	})
}

// cast rounds a range of the master into the weights, unless they are the same memory.
func (e *Engine) cast(s *store, master, weights view, r chunk.Range) {
	if s.master != s.weights {
		compute.Launch(e.on, compute.Convert{Dst: weights.at(r), Src: master.at(r)})
	}
}
