package perturb

import (
	"cmp"
	"context"
	"math"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
	"github.com/zeroshard/zeroshard/offload"
)

// A Radius is how far tensors move: see zero.Perturbation.
type Radius struct {
	Length              float64
	PerTensor, Relative bool
}

// Ascend moves some tensors along their gradient, whose ledgers have been measured. They stay where they are if it has no
// direction, being zero or not finite.
func (p *Perturber) Ascend(ctx context.Context, tensors engine.TensorSet, radius Radius) error {
	gradients, err := p.norms(ctx, tensors, radius.PerTensor, func(c *chunk.Chunk, of func(*chunk.Fragment) *clip.Tally) error {
		for _, f := range c.Fragments {
			if tensors.Has(f.Tensor) {
				*of(f) = c.Ledger.Entry(f.Index)
			}
		}
		return nil
	})
	weights := func(int) float64 { return 1 }
	if err == nil && radius.Relative {
		weights, err = p.norms(ctx, tensors, radius.PerTensor, func(c *chunk.Chunk, of func(*chunk.Fragment) *clip.Tally) error {
			return p.visit(ctx, c, tensors.Has, c.Master, offload.Read, func(f *chunk.Fragment, master, _ device.Buffer) {
				compute.Launch(master.Device(), compute.Accumulate{Dst: master, Keep: true, Tally: of(f)})
			})
		})
	}
	if err != nil {
		return err
	}
	gradient := func(c *chunk.Chunk) *chunk.Plane { return c.Grad.Plane }
	return p.replace(ctx, tensors, gradient, func(f *chunk.Fragment, master, grad device.Buffer) {
		if factor := radius.Length * weights(f.Tensor) / gradients(f.Tensor); factor <= math.MaxFloat32 && f.Chunk.Grad.Has(f) {
			compute.Launch(master.Device(), compute.Map{Func: compute.MapAddScaled, Dst: master, A: master, B: grad, Alpha: float32(factor)})
		}
	})
}

// norms has measure tally the fragments of each of the tensors' chunks, and returns the norm over all ranks that goes with a
// tensor: its own, or that of all together. Tallies merge exactly, so no layout changes a bit.
func (p *Perturber) norms(ctx context.Context, tensors engine.TensorSet, apart bool,
	measure func(c *chunk.Chunk, of func(*chunk.Fragment) *clip.Tally) error,
) (func(tensor int) float64, error) {
	var failure error
	fragments := map[*chunk.Fragment]*clip.Tally{}
	for _, c := range p.chunksOf(tensors) {
		failure = cmp.Or(failure, measure(c, func(f *chunk.Fragment) *clip.Tally {
			fragments[f] = new(clip.Tally)
			return fragments[f]
		}))
	}
	failure = cmp.Or(failure, p.shards.On.Wait()) // The device writes the tallies.

	place, places := func(int) int { return 0 }, 1
	if apart {
		place, places = func(tensor int) int { return tensor }, len(p.shards.Tensors)
	}
	mine, all := make([]clip.Tally, places), make([]clip.Tally, places)
	for f, tally := range fragments {
		mine[place(f.Tensor)].Merge(tally)
	}
	var w wire.Writer
	for i := range mine {
		update.WriteTally(&w, &mine[i])
	}
	messages, err := p.peers.Share(ctx, w, failure)
	for _, r := range messages {
		for i := range all {
			all[i].Merge(update.ReadTally(&r))
		}
	}
	return func(tensor int) float64 { return all[place(tensor)].L2() }, p.peers.Life.BreakIf(err)
}
