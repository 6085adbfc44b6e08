package zero

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
	"github.com/zeroshard/zeroshard/offload"
)

// New makes this rank's engine and initialises its shards. It is collective, and fails on all ranks or on none.
// A budget that is too small gives an error that wraps an [*offload.BudgetError].
func New(ctx context.Context, group comm.Group, specs []Spec, cfg Config) (*Engine, error) {
	e := &Engine{group: rendezvous.Handle(group).Member()}
	if e.group == nil {
		return nil, errors.New("the group is not set: take one from comm.Run or comm.Single")
	}
	e.group.Lock()
	defer e.group.Unlock()

	invalid := e.plan(specs, cfg)
	err := e.compareSettings(ctx, invalid)
	if err == nil {
		// Only now have all the ranks that share a pool told it their needs.
		err = e.agree(ctx, cmp.Or(e.checkCapacity(ctx), e.checkBudget()))
	}
	if err == nil {
		err = e.initialise(ctx)
	}
	if err != nil {
		if invalid == nil {
			e.release()
		}
		return nil, err
	}
	e.id = e.group.Register(service{e})
	return e, nil
}

// plan lays the engine out and opens its accounts. It takes no memory from the pool.
func (e *Engine) plan(specs []Spec, cfg Config) (err error) {
	if e.layout, err = newLayout(cfg, specs, e.group.Rank(), e.group.Size()); err != nil {
		return err
	}
	if e.pool = cfg.Memory; e.pool == nil {
		if e.pool, err = offload.NewPool(offload.Budget{}); err != nil {
			return err
		}
	}
	e.on = e.pool.Device()
	e.byName = map[string]*Param{}
	for _, t := range e.tensors {
		p := &Param{engine: e, tensor: t, span: chunk.Range{Hi: t.len}, shape: t.Shape}
		p.findParts()
		e.params, e.byName[t.Name] = append(e.params, p), p
	}
	work, callers := e.needs()
	e.work, e.callers = e.pool.Open(work), e.pool.Open(callers)
	for _, s := range e.stores {
		for _, p := range s.planes() {
			p.page = e.work.NewPage(p.bytes())
		}
	}
	return nil
}

// compareSettings meets the other ranks, and reports invalid settings on any of them, or the first difference.
func (e *Engine) compareSettings(ctx context.Context, invalid error) error {
	description := ""
	if invalid == nil {
		description = strings.Join(e.settings.describe(), "\n")
	}
	digest := sha256.Sum256([]byte(description))
	request := rendezvous.Request{Urgency: rendezvous.Together, Call: "New"}
	posts, err := e.group.Wait(ctx, request, func() []byte { return digest[:] })
	if err != nil {
		return err
	}
	if err := e.group.Agree(ctx, invalid); err != nil {
		return err
	}
	odd := slices.IndexFunc(posts, func(p rendezvous.Post) bool { return !slices.Equal(p.Body, posts[0].Body) })
	if odd < 0 {
		return nil
	}
	descriptions, err := e.group.AllGather(ctx, wire.Writer(description))
	if err != nil {
		return err
	}
	return differ("their settings", string(descriptions[0]), odd, string(descriptions[odd]))
}

func (e *Engine) checkBudget() error {
	err := e.pool.Check()
	if small, ok := errors.AsType[*offload.BudgetError](err); ok && !small.NoDisk {
		return fmt.Errorf("%w, or less with smaller chunks", err)
	}
	return err
}

func (e *Engine) initialise(ctx context.Context) error {
	staging := make([]float32, 64<<10)
	return e.fillShards(ctx, func(s *store, master, weights view) error { return e.initialiseShard(s, master, weights, staging) })
}

func (e *Engine) initialiseShard(s *store, master, weights view, staging []float32) error {
	if !s.lent {
		compute.Launch(master.buffer.Device(), compute.Fill{Dst: master.at(s.shard)})
	}
	for _, f := range s.fragments {
		own := f.Intersect(s.shard)
		if s.lent && s.master != s.weights && own.Len() > 0 {
			compute.Launch(e.on, compute.Convert{Dst: master.at(own), Src: weights.at(own)})
		}
		for lo := own.Lo; lo < own.Hi && f.tensor.Init != nil; lo += len(staging) {
			piece := chunk.Range{Lo: lo, Hi: min(lo+len(staging), own.Hi)}
			values := staging[:piece.Len():piece.Len()]
			clear(values)
			if err := fault.Recover(func() error { return f.tensor.Init(values, f.offset(lo)) }); err != nil {
				return fmt.Errorf("initialising %q: %w", f.tensor.Name, err)
			}
			if err := master.at(piece).WriteFloats(values); err != nil {
				return err
			}
		}
	}
	for _, run := range s.weights.runs(s.shard) {
		s.cast(master, weights, run)
	}
	return nil
}
