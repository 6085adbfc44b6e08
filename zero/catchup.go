package zero

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/offload"
)

// catchUp carries out the update that is due in a chunk, if one is. It comes before any other use of the chunk's planes.
// The update runs where the optimizer's state lives.
func (e *Engine) catchUp(ctx context.Context, s *store) error {
	if len(s.due) == 0 {
		return nil
	}
	e.expectUpdates(s.id)
	due := s.due
	s.due = due[:0]
	held, sums := pins{account: e.work}, s.sums()
	defer held.release()
	if !e.gradient.kept {
		defer held.discard(sums)
	}
	if s.sheets != nil {
		sums = sums[:s.sheets.inUse(len(due[0].rows))]
	}
	held.near(offload.Write, s.private(), append([]*plane{s.weights}, sums...)...)
	into := updated{master: held.write(s.master), weights: held.write(s.weights)}
	access := offload.Read
	if slices.ContainsFunc(due, func(c change) bool { return c.absent }) {
		access = offload.Write
	}
	grad := held.pin(sums[0], access)
	for _, p := range s.state {
		into.state = append(into.state, held.write(p))
	}
	if held.err != nil {
		return held.err
	}
	into.on = grad.buffer.Device()
	defer trace.From(ctx).Begin(trace.Compute, "update").End()
	for _, c := range due {
		own := c.Intersect(s.shard)
		if !c.started {
			c.started = true
			into.clearState(own)
		}
		apply := func(r chunk.Range, grad device.Buffer) error { return into.apply(c, r, grad) }
		if s.sheets != nil {
			return s.sheets.eachRun(&held, c.rows, apply)
		}
		if c.absent {
			fillAbsent(into.on, grad.at(own))
		}
		if err := apply(own, grad.at(own)); err != nil {
			return err
		}
	}
	return nil
}

// updated is the planes that an update writes.
type updated struct {
	on              device.Device
	master, weights view
	state           []view
	pieces          []device.Buffer // of state, for the latest change
}

func (u *updated) clearState(r chunk.Range) {
	for _, values := range u.state {
		compute.Launch(u.on, compute.Fill{Dst: values.at(r)})
	}
}

// apply makes a change to a range of the chunk.
func (u *updated) apply(c change, r chunk.Range, grad device.Buffer) error {
	args := c.args
	args.On, args.Offset, args.Master, args.Grad = u.on, c.offset(r.Lo), u.master.at(r), grad
	if c.store.master != c.store.weights {
		args.Weights = u.weights.at(r)
	}
	if c.follow {
		compute.Launch(u.on, compute.Follow{Master: args.Master, Weights: args.Weights})
	}
	u.pieces = u.pieces[:0]
	for _, values := range u.state {
		u.pieces = append(u.pieces, values.at(r))
	}
	args.State = u.pieces
	return c.rule(args)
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
			pages = append(pages, pagesOf(s.updated())...)
		}
	}
	e.work.Expect(pages...)
}
