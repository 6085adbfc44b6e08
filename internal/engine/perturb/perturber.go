// Package perturb replaces master weights for a while, and puts the old ones back exactly. Each rank works on its own shards.
package perturb

import (
	"context"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/gather"
	"github.com/zeroshard/zeroshard/offload"
)

// A Perturber owns the backups of the weights that have been replaced. All ranks must call its methods that take a
// context together, with the same dense and trained tensors.
type Perturber struct {
	peers    *engine.Peers
	shards   *engine.Shards
	gatherer *gather.Gatherer

	replaced engine.TensorSet              // those whose own masters are in the backups
	backups  map[*chunk.Chunk]*chunk.Plane // kept from step to step, so that the pool can learn when they are used
	accounts []*offload.Account            // own their pages
}

// New returns a perturber, which asks nothing of the pool until it is used.
func New(peers *engine.Peers, shards *engine.Shards, gatherer *gather.Gatherer) *Perturber {
	return &Perturber{peers: peers, shards: shards, gatherer: gatherer, backups: map[*chunk.Chunk]*chunk.Plane{}}
}

// Active reports whether any weights wait for Restore.
func (p *Perturber) Active() bool { return p.replaced != nil }

// UseAverage replaces the masters of some tensors with their last kind of optimizer state.
func (p *Perturber) UseAverage(ctx context.Context, tensors engine.TensorSet) error {
	average := func(c *chunk.Chunk) *chunk.Plane { return c.Optimizer[len(c.Optimizer)-1] }
	return p.replace(ctx, tensors, average, func(f *chunk.Fragment, master, average device.Buffer) {
		if f.HasState {
			assign(master, average)
		}
	})
}

// Restore puts back all that has been replaced.
func (p *Perturber) Restore(ctx context.Context) error {
	defer p.Forget()
	return p.publish(ctx, p.replaced, func(c *chunk.Chunk) error {
		return p.visit(ctx, c, p.replaced.Has, p.backups[c], offload.Read, func(_ *chunk.Fragment, master, backup device.Buffer) { assign(master, backup) })
	})
}

// Forget drops the backups.
func (p *Perturber) Forget() {
	for _, backup := range p.backups {
		backup.Page().Discard()
	}
	p.replaced = nil
}

// Close gives up the backups' room in the pool.
func (p *Perturber) Close() {
	for _, account := range p.accounts {
		account.Close()
	}
}

// An edit works on this rank's part of a fragment, in the master and in one other plane.
type edit func(f *chunk.Fragment, master, other device.Buffer)

func assign(dst, src device.Buffer) {
	compute.Launch(dst.Device(), compute.Convert{Dst: dst, Src: src})
}

// replace backs up those of the tensors that are not replaced already, and has change write their masters from another plane.
func (p *Perturber) replace(ctx context.Context, tensors engine.TensorSet, from func(*chunk.Chunk) *chunk.Plane, change edit) error {
	if err := p.reserve(ctx, tensors); err != nil {
		return err
	}
	defer p.replaced.Merge(tensors)
	original := func(tensor int) bool { return tensors.Has(tensor) && !p.replaced.Has(tensor) }
	return p.publish(ctx, tensors, func(c *chunk.Chunk) error {
		if err := p.visit(ctx, c, original, p.backups[c], offload.Write, func(_ *chunk.Fragment, master, backup device.Buffer) { assign(backup, master) }); err != nil {
			return err
		}
		return p.visit(ctx, c, tensors.Has, from(c), offload.Read, change)
	})
}

// reserve gives a backup to each of the tensors' chunks that has none. If any rank's pool has no room, nothing changes.
func (p *Perturber) reserve(ctx context.Context, tensors engine.TensorSet) error {
	lacking := slices.DeleteFunc(p.chunksOf(tensors), func(c *chunk.Chunk) bool { return p.backups[c] != nil })
	if len(lacking) == 0 {
		return nil
	}
	var bytes int64
	for _, c := range lacking {
		bytes += offload.PageSize(device.Float32.Bytes(c.Shard.Len()))
	}
	account := p.shards.Pool.Open(offload.Need{Stored: bytes, Total: bytes})
	err := p.peers.Agree(ctx, nil) // Only now have all the ranks that share a pool told it their needs.
	if err == nil {
		err = p.peers.Agree(ctx, p.shards.Pool.Check())
	}
	if err != nil {
		account.Close()
		return fmt.Errorf("making room for a copy of the weights: %w", err)
	}
	for _, c := range lacking {
		p.backups[c] = chunk.NewPlane(account, c.Shard, device.Float32)
	}
	p.accounts = append(p.accounts, account)
	return nil
}

func (p *Perturber) chunksOf(tensors engine.TensorSet) []*chunk.Chunk {
	return slices.DeleteFunc(slices.Clone(p.shards.Chunks), func(c *chunk.Chunk) bool {
		return !slices.ContainsFunc(c.Fragments, func(f *chunk.Fragment) bool { return tensors.Has(f.Tensor) })
	})
}

// publish has change write this rank's shard of each of the tensors' chunks, and leaves no copy of their weights stale.
func (p *Perturber) publish(ctx context.Context, tensors engine.TensorSet, change func(*chunk.Chunk) error) error {
	for i, t := range p.shards.Tensors {
		if tensors.Has(i) {
			t.Version.Add(1)
		}
	}
	for _, c := range p.chunksOf(tensors) {
		p.gatherer.Reshard(c)
		if err := p.gatherer.Publish(ctx, c, c.Whole, change(c)); err != nil {
			return err
		}
	}
	return nil
}

// visit calls do on a chunk's fragments of the tensors that are wanted. Their masters first take in any change that was made to
// 16-bit weights, and afterwards the weights are the masters' rounding. It pins no more than an update does.
func (p *Perturber) visit(ctx context.Context, c *chunk.Chunk, wanted func(tensor int) bool, other *chunk.Plane, access offload.Access, do edit) error {
	held := p.shards.Pins(ctx, c)
	defer held.Release()
	pin := held.Read
	if access == offload.Write {
		pin = held.Write
	}
	master, weights, values := held.Write(c.Master), held.Write(c.Weights), pin(other)
	for _, f := range c.Fragments {
		if own := f.Own(); held.Err == nil && wanted(f.Tensor) && own.Len() > 0 {
			if p.shards.Tensors[f.Tensor].MasterMayLag() {
				compute.Launch(p.shards.On, compute.Follow{Master: master.At(own), Weights: weights.At(own)})
			}
			do(f, master.At(own), values.At(own))
			c.Cast(master, weights, own)
		}
	}
	return held.Err
}
