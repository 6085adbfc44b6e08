package persist

import (
	"context"
	"fmt"
	"maps"

	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// references describes tensors by their sources. The ranks share the reading of those that have no checksum yet.
func (p Checkpointer) references(ctx context.Context, tensors []*engine.Tensor) (references []checkpoint.Reference, err error) {
	if len(tensors) == 0 {
		return nil, nil
	}
	own := map[int]uint32{}
	for i, t := range tensors {
		if t.Checksum == nil && i%p.Shards.Ranks == p.Shards.Rank && err == nil {
			own[i], err = t.Source.Checksum(ctx, t.Len)
		}
	}
	all, err := rendezvous.Collect(ctx, p.Peers.Member, own, err)
	if err != nil {
		return nil, err
	}
	for _, sums := range all {
		maps.Copy(own, sums)
	}
	for i, t := range tensors {
		if t.Checksum == nil {
			t.Checksum = new(own[i])
		}
		references = append(references, checkpoint.Reference{Name: t.Name, Shape: t.Shape, Source: t.Source.Name, Checksum: *t.Checksum})
	}
	return references, nil
}

// checkSources refuses a checkpoint that was saved with other values in the sources that it refers to.
func (p Checkpointer) checkSources(ctx context.Context, from *Source) error {
	present, err := p.references(ctx, from.referred)
	for i, is := range present {
		if was := from.Saved.Omitted[from.entries[from.referred[i].Index].param]; is.Checksum != was.Checksum {
			return fmt.Errorf("it was saved with %q from %s, and that in %s has other values", is.Name, was.Source, is.Source)
		}
	}
	return err
}
