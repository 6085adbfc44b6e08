package zero

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/internal/engine/update"
)

// A change is what a step has decided for this rank's part of one fragment: all but the buffers.
type change struct {
	*fragment
	rule   func(update.Args) error
	args   update.Args
	follow bool  // the master must first take in changes to the weights
	absent bool  // only other rows of the tensor were given a gradient
	rows   []int // of a sparse chunk: those that have a gradient, by slot
}

// commit makes a step's updates due, and carries out those that gain nothing from waiting. In shared, LR is the
// schedule's factor. All ranks must call it together.
//
// When chunks are offloaded, an update waits until its chunk is next used. The weights are then moved once for both,
// and the disk, or the host beside an accelerator, works while the next forward pass does.
func (e *Engine) commit(ctx context.Context, m *measurement, shared update.Args) error {
	var changed []*store
	var err error
	for _, s := range e.stores {
		if s.changes(m) {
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
		s.decide(m, shared, e.settings.rate)
	}
	for _, t := range e.tensors {
		t.edited = t.edited && (t.Kind == Sparse || !m.has(t))
	}
	for _, s := range changed {
		if s.weights.span == s.shard && !s.lent {
			continue
		}
		// The other ranks, or the caller, hold a copy of this shard, and could not ask for the new one later.
		if err := e.shareWeights(ctx, s, s.whole, e.catchUp(ctx, s)); err != nil {
			return err
		}
	}
	if stats := e.pool.Stats(); stats.Disk.Held == 0 && stats.Device.Out == 0 {
		err = e.catchUpAll(ctx)
	}
	e.expectUpdates(0)
	return e.agree(ctx, err)
}

// changes reports whether a step changes the chunk.
func (s *store) changes(m *measurement) bool {
	if s.sheets != nil {
		return len(s.sheets.rows) > 0
	}
	return slices.ContainsFunc(s.fragments, func(f *fragment) bool { return m.has(f.tensor) })
}

// decide records a step's changes to the chunk. They need its gradient's values, even once that is dropped.
func (s *store) decide(m *measurement, shared update.Args, rate func(group string) float64) {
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
		c := change{fragment: f, rule: t.rule.Apply, args: shared, follow: t.masterMayLag()}
		c.args.Param, c.args.Step, c.args.LR = t.Name, t.updates, rate(t.Group)*shared.LR
		if s.sheets != nil {
			c.rows, whole = s.sheets.rows, false
		} else {
			c.absent = s.grad.state(f) == absent
		}
		s.due, whole = append(s.due, c), whole && !c.follow
	}
	if whole && len(s.due) > 0 && s.master != s.weights && s.weights.span == s.shard {
		s.weights.page.Discard() // they would be read back only to be overwritten
	}
}
