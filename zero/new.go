package zero

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/gather"
	"github.com/zeroshard/zeroshard/internal/engine/perturb"
	"github.com/zeroshard/zeroshard/internal/engine/reduce"
	"github.com/zeroshard/zeroshard/internal/engine/sparse"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
	"github.com/zeroshard/zeroshard/offload"
)

// New makes this rank's engine and initialises its shards. It is collective, and fails on all ranks or on none.
// A budget that is too small gives an error that wraps an [*offload.BudgetError].
func New(ctx context.Context, group comm.Group, specs []Spec, cfg Config) (*Engine, error) {
	e := &Engine{peers: &engine.Peers{Member: rendezvous.Handle(group).Member()}, byName: map[string]*Param{}}
	if e.peers.Member == nil {
		return nil, errors.New("the group is not set: take one from comm.Run or comm.Single")
	}
	e.peers.Lock()
	defer e.peers.Unlock()

	invalid := e.assemble(specs, cfg)
	err := e.compareSettings(ctx, invalid)
	if err == nil {
		// Only now have all the ranks that share a pool told it their needs.
		err = e.peers.Agree(ctx, cmp.Or(checkCapacity(ctx, e.peers, &e.settings), checkBudget(e.shards.Pool)))
	}
	if err == nil {
		err = e.gatherer.Fill(ctx, func(c *chunk.Chunk) bool { return !c.Sourced }, initialiser(e.specs))
	}
	if err != nil {
		if invalid == nil {
			e.release()
		}
		return nil, err
	}
	e.peers.Service = e.peers.Register(service{&e.peers.Life, e.gatherer, e.reducer, sparse.Exchange{Peers: e.peers, Shards: e.shards}})
	return e, nil
}

// assemble makes the engine's parts and parameters. It takes no memory from the pool.
func (e *Engine) assemble(specs []Spec, cfg Config) (err error) {
	if e.settings, err = settle(cfg, specs, e.peers.Rank(), e.peers.Size()); err != nil {
		return err
	}
	if i := slices.IndexFunc(specs, func(spec Spec) bool { return spec.Source.DType != 0 && spec.Source.Data == nil }); i >= 0 {
		return fmt.Errorf("invalid settings: the Source of parameter %d (%q) has no Data", i, specs[i].Name)
	}
	pool := cfg.Memory
	if pool == nil {
		if pool, err = offload.NewPool(offload.Budget{}); err != nil {
			return err
		}
	}
	e.shards = engine.Open(e.layout, pool)
	e.gatherer, e.reducer = gather.New(e.peers, e.shards), reduce.New(e.peers, e.shards)
	e.perturber = perturb.New(e.peers, e.shards, e.gatherer)
	for _, t := range e.shards.Tensors {
		p := &Param{engine: e, access: dense{e.gatherer, e.reducer}, sel: engine.Selection{Tensor: t, Span: chunk.Range{Hi: t.Len}}, shape: t.Shape}
		if t.Kind == chunk.Sparse {
			p.access = sparse.Exchange{Peers: e.peers, Shards: e.shards}
		}
		e.params, e.byName[t.Name] = append(e.params, p), p
	}
	return nil
}

// dense is the [engine.Access] of all but sparse parameters.
type dense struct {
	*gather.Gatherer
	*reduce.Reducer
}

// compareSettings meets the other ranks, and reports invalid settings on any of them, or the first difference.
func (e *Engine) compareSettings(ctx context.Context, invalid error) error {
	description := ""
	if invalid == nil {
		description = e.describe()
	}
	digest := sha256.Sum256([]byte(description)) // The descriptions are long, and travel only to name a difference.
	posts, err := e.peers.Meet(ctx, rendezvous.Request{Call: "New", Failure: invalid}, func() []byte { return digest[:] })
	if err != nil || !slices.ContainsFunc(posts, func(p rendezvous.Post) bool { return !slices.Equal(p.Body, digest[:]) }) {
		return err
	}
	all, err := e.peers.AllGather(ctx, wire.Writer(description))
	return cmp.Or(err, rendezvous.Compare("their settings", len(all), func(rank int) string { return string(all[rank]) }))
}

// initialiser returns the function that gives a rank's shard of a chunk its first values.
func initialiser(specs []Spec) func(c *chunk.Chunk, master, weights chunk.View) error {
	staging := make([]float32, 64<<10)
	return func(c *chunk.Chunk, master, weights chunk.View) error {
		if !c.External {
			master.Fill(c.Shard, 0)
		}
		for _, f := range c.Fragments {
			own, spec := f.Own(), specs[f.Tensor]
			if f.Source != nil {
				spec.Init = func(dst []float32, offset int) error { return f.Source.Read(device.Floats(dst), offset) }
			}
			if c.External && c.Master != c.Weights && own.Len() > 0 {
				compute.Launch(master.Buffer.Device(), compute.Convert{Dst: master.At(own), Src: weights.At(own)})
			}
			for lo := own.Lo; lo < own.Hi && spec.Init != nil; lo += len(staging) {
				piece := chunk.Range{Lo: lo, Hi: min(lo+len(staging), own.Hi)}
				values := staging[:piece.Len():piece.Len()]
				clear(values)
				if err := fault.Recover(func() error { return spec.Init(values, f.Offset(lo)) }); err != nil {
					return fmt.Errorf("initialising %q: %w", spec.Name, err)
				}
				if err := master.At(piece).WriteFloats(values); err != nil {
					return err
				}
			}
		}
		for _, run := range c.Weights.Runs(c.Shard) {
			c.Cast(master, weights, run)
		}
		return nil
	}
}
