package zero

import (
	"context"
	"slices"
)

// gathered is a chunk's whole weights, kept for the next parameters in it.
type gathered struct {
	store   *store
	weights *plane
	pins    *pins
	early   bool // it was gathered ahead of need, and has not been used yet
}

// window is the number of gathered chunks that stage 3 keeps: the current one of each dense class, one more for a
// layer that straddles two, and the next on its way. Keeping more would trade away the memory that the stage is for.
func (l *layout) window() int {
	chunks := 2
	for _, c := range l.classes {
		if c.kind == Dense {
			chunks++
		}
	}
	return min(chunks, len(l.stores))
}

// wholeWeights returns a plane with all of a chunk's weights.
func (e *Engine) wholeWeights(ctx context.Context, s *store) (*plane, error) {
	if s.weights.span == s.whole {
		return s.weights, e.failIf(e.catchUp(ctx, s))
	}
	weights, err := e.admit(ctx, s, false)
	if err == nil && e.gathering.store == s {
		err = e.land(ctx, &e.gathering)
	}
	if err == nil {
		err = e.gatherAhead(ctx, e.itinerary.visit(s))
	}
	return weights, err
}

// gatherAhead starts to gather the first of the coming chunks that will not be in the window, unless one is waiting.
func (e *Engine) gatherAhead(ctx context.Context, coming []*store) error {
	if slices.ContainsFunc(e.gathered, func(g gathered) bool { return g.early }) {
		return nil
	}
	leaving := len(e.gathered) - e.window() // the index of the chunk that would make room, if it is 0
	for _, s := range coming {
		if i := e.findGathered(s); i < 0 || i == leaving {
			_, err := e.admit(ctx, s, true)
			return err
		}
	}
	return nil
}

// admit makes a chunk the latest in the window. If that is early, its weights may still be on their way.
func (e *Engine) admit(ctx context.Context, s *store, early bool) (*plane, error) {
	if i := e.findGathered(s); i >= 0 {
		g := e.gathered[i]
		g.early = early
		e.gathered = append(slices.Delete(e.gathered, i, i+1), g)
		return g.weights, nil
	}
	if len(e.gathered) == e.window() {
		e.forgetGathered(e.gathered[0].store)
	}
	g := gathered{s, newPlane(e.work, s.whole, s.precision), &pins{account: e.work}, early}
	e.gathered = append(e.gathered, g)
	landing := g.pins.write(g.weights)
	err := e.failIf(g.pins.err)
	if err == nil {
		err = e.fetch(ctx, gather{s, weightsPlane, s.whole, early}, landing.buffer)
	}
	if err != nil {
		e.forgetGathered(s)
	}
	return g.weights, err
}

// forgetGathered drops a chunk's gathered weights, if they are kept. Leases on them stay valid.
// Afterwards no gather is reading this rank's shard of the chunk.
func (e *Engine) forgetGathered(s *store) {
	if e.gathering.store == s {
		e.abandon(&e.gathering)
	}
	if i := e.findGathered(s); i >= 0 {
		e.gathered[i].weights.page.Free()
		e.gathered[i].pins.release()
		e.gathered = slices.Delete(e.gathered, i, i+1)
	}
}

func (e *Engine) findGathered(s *store) int {
	return slices.IndexFunc(e.gathered, func(g gathered) bool { return g.store == s })
}
