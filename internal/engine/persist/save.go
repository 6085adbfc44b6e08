// Package persist saves an engine's state and loads it, in package checkpoint's format. A checkpoint knows values by
// their parameter and their offset there, and so knows nothing of chunks and ranks.
//
// All ranks must call the methods here together. The caller's own tensors are frozen ones with Storage, and come after
// the engine's.
package persist

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/engine/gather"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/offload"
)

// A Checkpointer saves and loads the parts that it is given.
type Checkpointer struct {
	Peers    *engine.Peers
	Shards   *engine.Shards
	Gatherer *gather.Gatherer
	Stepper  *update.Stepper
}

// Extra is the caller's own bytes: rank 0's for all ranks, and each rank's.
type Extra struct{ Shared, Own []byte }

// An entry says which of a checkpoint's parameters a tensor is, and how many of its planes are saved or loaded.
// The zero entry is none.
type entry struct{ param, planes int }

// A segment is this rank's part of one fragment in one saved plane.
type segment struct {
	checkpoint.Span
	fragment *chunk.Fragment
}

// segments lists those of one of a chunk's saved planes, given each tensor's entry.
func segments(c *chunk.Chunk, plane int, entries []entry) (all []segment) {
	for _, f := range c.Fragments {
		if own, e := f.Own(), entries[f.Tensor]; own.Len() > 0 && plane < e.planes {
			all = append(all, segment{checkpoint.Span{Param: e.param, Plane: plane, Lo: f.Offset(own.Lo), Hi: f.Offset(own.Hi)}, f})
		}
	}
	return all
}

// reaches reports whether any of a chunk's tensors is saved or loaded.
func reaches(entries []entry, c *chunk.Chunk) bool {
	return slices.ContainsFunc(c.Fragments, func(f *chunk.Fragment) bool { return entries[f.Tensor].planes > 0 })
}

// Save has rank 0 begin a save, every rank write its file, and rank 0 commit them. If told to, it omits the weights that
// their sources have.
func (p Checkpointer) Save(ctx context.Context, folder checkpoint.Folder, outside []*engine.Tensor, omits bool, extra Extra) (err error) {
	defer trace.From(ctx).Begin(trace.Transfer, "save").End()
	var held, omitted []*engine.Tensor
	for _, t := range slices.Concat(p.Shards.Tensors, outside) {
		if omits && t.AsInSource() {
			omitted = append(omitted, t)
		} else {
			held = append(held, t)
		}
	}
	manifest, leads := p.manifest(held), p.Shards.Rank == 0
	if manifest.Omitted, err = p.References(ctx, omitted); err != nil {
		return err
	}
	if leads {
		manifest.Save, err = folder.Begin()
	}
	numbers, err := rendezvous.Collect(ctx, p.Peers.Member, manifest.Save, err)
	if err != nil {
		return err
	}
	file, err := p.writeFile(ctx, folder, numbers[0], manifest.Params, held, extra)
	if manifest.Files, err = rendezvous.Collect(ctx, p.Peers.Member, file, err); err == nil {
		if leads {
			err = folder.Commit(manifest)
		}
		err = p.Peers.Agree(ctx, err)
	}
	if err != nil && leads {
		_ = folder.Tidy() // or else the next save does
	}
	return err
}

var kindNames = [...]string{chunk.Dense: "dense", chunk.Sparse: "sparse", chunk.Replicated: "buffer"}

// manifest describes all that the engine knows, but for the values in its planes.
func (p Checkpointer) manifest(held []*engine.Tensor) checkpoint.Manifest {
	m := checkpoint.Manifest{Steps: p.Stepper.Steps, Skips: p.Stepper.Skips, Rates: p.Stepper.Rates}
	if p.Stepper.LossScale.GrowthInterval > 0 {
		m.LossScale = new(checkpoint.LossScale(p.Stepper.Scaler.State()))
	}
	for _, t := range held {
		param := checkpoint.Param{
			Name: t.Name, Shape: t.Shape, Kind: kindNames[t.Kind], Frozen: t.Frozen, DType: t.DType(chunk.MasterPlane), Updates: t.Updates,
		}
		if t.HasState {
			param.State, param.StateTypes = t.StateName, t.StateTypes
		}
		m.Params = append(m.Params, param)
	}
	return m
}

func (p Checkpointer) writeFile(ctx context.Context, folder checkpoint.Folder, save int, params []checkpoint.Param, held []*engine.Tensor, extra Extra) (checkpoint.File, error) {
	w, err := folder.Create(save, p.Shards.Rank, params)
	if err != nil {
		return checkpoint.File{}, err
	}
	defer w.Abandon()
	defer p.Shards.Work.Expect()
	entries := make([]entry, len(p.Shards.Tensors))
	for i, t := range held {
		if t.Index < len(entries) && (t.Kind != chunk.Replicated || p.Shards.Rank == 0) {
			entries[t.Index] = entry{i, 1 + len(params[i].State)}
		}
	}
	for _, c := range p.Shards.Chunks {
		// A queued update runs just now, so that the chunk is read from the swap file once for both.
		err = cmp.Or(p.Peers.FailIf(p.Shards.FinishUpdate(ctx, c)), context.Cause(ctx))
		p.Shards.Expect(c.ID, func(c *chunk.Chunk) []*chunk.Plane {
			if !reaches(entries, c) {
				return nil
			}
			return c.Saved()
		})
		for i, plane := range c.Saved() {
			if err == nil {
				err = p.writePlane(w, plane, segments(c, i, entries))
			}
		}
		if err != nil {
			return checkpoint.File{}, err
		}
	}
	for i, t := range held {
		if t.Index >= len(entries) && p.Shards.Rank == 0 && t.Len > 0 {
			if err := w.Write(checkpoint.Span{Param: i, Hi: t.Len}, t.Storage); err != nil {
				return checkpoint.File{}, err
			}
		}
	}
	return w.Finish(extra.Shared, extra.Own)
}

func (p Checkpointer) writePlane(w *checkpoint.Writer, plane *chunk.Plane, segments []segment) error {
	held := chunk.Pins{Account: p.Shards.Work}
	defer held.Release()
	var values chunk.View
	for i, s := range segments {
		switch {
		case s.Plane == 0:
			if i == 0 {
				values = p.currentMaster(&held, s.fragment.Chunk)
			}
		case s.fragment.HasState:
			values = held.InPlace(plane, offload.Read)
		default: // no row of this sparse chunk has had a gradient
			if values = held.Scratch(s.fragment.Own(), plane.DType); held.Err == nil {
				values.Fill(values.Span, 0)
			}
		}
		if held.Err != nil {
			return p.Peers.FailIf(held.Err)
		}
		if err := w.Write(s.Span, values.At(s.fragment.Own())); err != nil {
			return err
		}
	}
	return nil
}

// currentMaster pins this rank's shard of a chunk's master, or a copy of it that has followed the weights.
func (p Checkpointer) currentMaster(held *chunk.Pins, c *chunk.Chunk) chunk.View {
	if !slices.ContainsFunc(c.Fragments, func(f *chunk.Fragment) bool { return p.Shards.Tensors[f.Tensor].MasterMayLag() }) {
		return held.InPlace(c.Master, offload.Read)
	}
	master, weights, current := held.Read(c.Master), held.Read(c.Weights), held.Scratch(c.Shard, device.Float32)
	for _, f := range c.Fragments {
		if own := f.Own(); own.Len() > 0 && held.Err == nil {
			compute.Launch(p.Shards.On, compute.Convert{Dst: current.At(own), Src: master.At(own)})
			compute.Launch(p.Shards.On, compute.Follow{Master: current.At(own), Weights: weights.At(own)})
		}
	}
	return current
}
