package persist

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/offload"
)

// Load replaces the engine's state with the source's. An error breaks the engine.
func (p Checkpointer) Load(ctx context.Context, from *Source) (err error) {
	if from.whole {
		for _, c := range p.Shards.Chunks {
			if !slices.ContainsFunc(c.Fragments, func(f *chunk.Fragment) bool { return from.entries[f.Tensor].planes == 0 }) {
				p.Gatherer.Reshard(c)
				c.Discard()
			}
		}
	} else if err := p.Peers.FailIfAny(ctx, p.Shards.FinishUpdates(ctx)); err != nil {
		return err
	}
	p.adopt(from)
	for _, t := range from.Outside {
		if err == nil && from.entries[t.Index].planes > 0 {
			err = from.values.Next(t.Storage)
		}
	}
	if err := p.Peers.FailIfAny(ctx, err); err != nil {
		return err
	}
	wanted := func(c *chunk.Chunk) bool { return reaches(from.entries, c) }
	return p.Gatherer.Fill(ctx, wanted, func(c *chunk.Chunk, master, weights chunk.View) error {
		for i, plane := range c.Saved() {
			if err := p.readPlane(from.values, plane, segments(c, i, from.entries)); err != nil {
				return err
			}
		}
		for _, loaded := range segments(c, 0, from.entries) {
			c.Cast(master, weights, loaded.fragment.Own())
		}
		return nil
	})
}

// adopt takes the manifest's counts and rates.
func (p Checkpointer) adopt(from *Source) {
	for _, t := range p.Shards.Tensors {
		e := from.entries[t.Index]
		if e.planes > 0 {
			t.Version.Add(1)
			t.Edited = false
		}
		if e.planes > 0 && !t.Frozen && !from.WeightsOnly {
			t.Updates, t.HasState = from.Saved.Params[e.param].Updates, e.planes > 1
			for _, f := range t.Fragments {
				f.HasState = t.HasState
			}
		}
	}
	if s := p.Stepper; !from.WeightsOnly {
		s.Steps, s.Skips, s.Scaler = from.Saved.Steps, from.Saved.Skips, from.scaler
		clear(s.Rates)
		for group, rate := range from.Saved.Rates {
			if _, ruled := s.Rules[group]; ruled {
				s.Rates[group] = rate
			}
		}
	}
}

func (p Checkpointer) readPlane(from *checkpoint.Stream, plane *chunk.Plane, segments []segment) error {
	if len(segments) == 0 {
		return nil
	}
	held := chunk.Pins{Account: p.Shards.Work}
	defer held.Release()
	values := held.InPlace(plane, offload.Write)
	for i := 0; i < len(segments) && held.Err == nil; i++ {
		held.Err = from.Next(values.At(segments[i].fragment.Own()))
	}
	return held.Err
}
