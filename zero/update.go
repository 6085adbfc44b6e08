package zero

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/internal/compute"
	"github.com/zeroshard/zeroshard/internal/trace"
	"github.com/zeroshard/zeroshard/internal/update"
	"github.com/zeroshard/zeroshard/offload"
)

// A change is what a step has decided for this rank's part of one fragment: all but the buffers.
type change struct {
	*fragment
	args   update.Args
	absent bool // only other rows of the tensor were given a gradient
}

// commit makes a step's updates due, and carries out those that gain nothing from waiting. In shared, LR is the
// schedule's factor. All ranks must call it together.
//
// When chunks are on disk, an update waits until its chunk is next used. The weights are then read once for both,
// and the disk works while the next forward pass does.
func (e *Engine) commit(ctx context.Context, m *measurement, shared update.Args) error {
	var changed []*store
	var err error
	for _, s := range e.stores {
		if slices.ContainsFunc(s.fragments, func(f *fragment) bool { return m.has(f.tensor) }) {
			if err == nil {
				err = e.catchUp(ctx, s)
			}
			changed = append(changed, s)
		}
	}
	if err := e.agree(ctx, err); err != nil {
		return err
	}
	for _, s := range changed {
		e.forgetGathered(s)
		s.decide(m, shared)
	}
	for _, s := range changed {
		if s.weights.span == s.shard {
			continue
		}
		// The other ranks hold a copy of this shard, and could not ask for the new one later.
		if err := e.updateAndShare(ctx, s); err != nil {
			return err
		}
	}
	if e.pool.Stats().Disk.Held == 0 {
		err = e.catchUpAll(ctx)
	}
	e.expectUpdates(0)
	return e.agree(ctx, err)
}

// updateAndShare carries out a chunk's update, as any change of the master begins by doing, and swaps the new shards.
func (e *Engine) updateAndShare(ctx context.Context, s *store) error {
	return e.changeMaster(ctx, s, s.whole, func(_, _ view) error { return nil })
}

// decide records a step's changes to the chunk. Its gradient then belongs to them.
func (s *store) decide(m *measurement, shared update.Args) {
	whole := true
	for _, f := range s.fragments {
		t, own := f.tensor, f.Intersect(s.shard)
		if own.Len() == 0 {
			continue
		}
		if !m.has(t) {
			whole = false
			continue
		}
		args := shared
		args.Param, args.Offset, args.Step, args.LR = t.Name, f.offset(own.Lo), t.updates, t.rule.LR*shared.LR
		s.due = append(s.due, change{f, args, s.grad.state(f) == absent})
	}
	if whole && len(s.due) > 0 && s.master != s.weights && s.weights.span == s.shard {
		s.weights.page.Discard() // they would be read back only to be overwritten
	}
}

// catchUp carries out the update that is due in a chunk, if one is. It comes before any other use of the chunk's planes.
func (e *Engine) catchUp(ctx context.Context, s *store) error {
	if len(s.due) == 0 {
		return nil
	}
	e.expectUpdates(s.id)
	due := s.due
	s.due = due[:0]
	defer s.grad.page.Discard() // before the next chunk needs room, or it would be written to disk for nothing
	held := pins{account: e.work}
	defer held.release()
	master, weights, grad := held.write(s.master), held.write(s.weights), held.write(&s.grad.plane)
	state := make([]view, len(s.state))
	for i, p := range s.state {
		state[i] = held.write(p)
	}
	if held.err != nil {
		return held.err
	}
	defer trace.From(ctx).Begin(trace.Compute, "update").End()
	for _, c := range due {
		own, args := c.Intersect(s.shard), c.args
		if c.absent {
			fillAbsent(e.on, grad.at(own))
		}
		args.Master, args.Grad = master.at(own), grad.at(own)
		if s.master != s.weights {
			args.Weights = weights.at(own)
		}
		for _, values := range state {
			if args.Step == 1 {
				compute.Launch(e.on, compute.Fill{Dst: values.at(own)})
			}
			args.State = append(args.State, values.at(own))
		}
		if err := c.tensor.rule.Apply(args); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) catchUpAll(ctx context.Context) error {
	for _, s := range e.stores {
		if err := cmp.Or(e.catchUp(ctx, s), context.Cause(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// expectUpdates tells the pool of the first two updates that are due from a chunk on. Chunks lie in order of use, so
// those are the likeliest to run next, even in a step whose order the pool has yet to learn.
func (e *Engine) expectUpdates(from int) {
	const near = 8 // chunks: an update further off than that is not wanted soon
	var pages []*offload.Page
	found := 0
	for _, s := range e.stores[from:min(from+near, len(e.stores))] {
		if len(s.due) > 0 && found < 2 {
			found++
			for _, p := range s.updated() {
				pages = append(pages, p.page)
			}
		}
	}
	e.work.Expect(pages...)
}
