package persist

import (
	"cmp"
	"context"
	"maps"

	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// References describes tensors by their sources. The ranks share the reading of those that have no checksum yet.
func (p Checkpointer) References(ctx context.Context, tensors []*engine.Tensor) (references []checkpoint.Reference, err error) {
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
		references = append(references, checkpoint.Refer(t.Name, t.Shape, *t.Source, *t.Checksum))
	}
	return references, nil
}

// checkSources refuses a checkpoint that was saved with other values in the sources that it refers to.
func (p Checkpointer) checkSources(ctx context.Context, from *Source) error {
	present, err := p.References(ctx, from.referred)
	for i, is := range present {
		err = cmp.Or(err, from.references[i].Check(is))
	}
	return err
}
