package zero

import (
	"context"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/offload"
)

// LoadOptions ask for less than all of a checkpoint, or for more than the engine's state. Ranks must agree on them.
type LoadOptions struct {
	// Partial allows parameters that only the engine has, which stay as they are, and some that only the checkpoint has.
	Partial bool
	// WeightsOnly leaves the optimizer's state, the counts of steps, the rates and the loss scale as they are.
	WeightsOnly bool
	// Tensors count as parameters of the model, and are filled on every rank.
	Tensors []Tensor
}

// Loaded says what a checkpoint held besides the engine's state.
type Loaded struct {
	// Extra has no Own on a rank that the saving job lacked. [ReadExtra] gives any rank's.
	Extra
	// Ranks is the number that saved it.
	Ranks int
	// Missing names the parameters that it lacked, and Unused those that the engine lacks.
	Missing, Unused []string
}

// Load replaces the engine's state with that of the checkpoint in a folder, and drops the gradient. The checkpoint may
// come from any number of ranks, stage, chunk size, budget and precision. The engine keeps its Config, but for the rates
// that [Engine.SetLR] set. It is collective, and no rank may hold a lease.
//
// If the folder holds no checkpoint, the error wraps [io/fs.ErrNotExist]. One that does not fit the model, or has a newer
// format, is refused before anything changes. Damage to its values shows only as they are read, and makes the engine fail.
// A successful Load mends an engine that has failed.
func (e *Engine) Load(ctx context.Context, dir string) error {
	_, err := e.LoadWith(ctx, dir, LoadOptions{})
	return err
}

// LoadWith is [Engine.Load], with options, and returns the caller's state.
func (e *Engine) LoadWith(ctx context.Context, dir string, options LoadOptions) (Loaded, error) {
	e.group.Lock()
	defer e.unlock()
	if e.ended.Load() {
		return Loaded{}, ErrClosed
	}
	if err := e.group.Ended(ctx); err != nil {
		return Loaded{}, err
	}
	if err := e.meetToLoad(ctx, fmt.Sprintf("Partial %v, WeightsOnly %v", options.Partial, options.WeightsOnly)); err != nil {
		return Loaded{}, err
	}
	defer trace.From(ctx).Begin(trace.Transfer, "load").End()
	var source source
	defer source.close()
	err := source.open(e, checkpoint.Folder{Path: dir, FS: e.files}, options)
	digests, err := collect(ctx, e, source.digest, err)
	if odd := slices.IndexFunc(digests, func(d string) bool { return d != digests[0] }); odd >= 0 {
		err = fmt.Errorf("rank 0 and rank %d see different checkpoints", odd)
	}
	if err == nil {
		err = e.load(ctx, &source)
	}
	if err != nil {
		return Loaded{}, fmt.Errorf("loading the checkpoint in %s: %w", dir, err)
	}
	return Loaded{source.extra, len(source.Files), source.missing, source.unused}, nil
}

// meetToLoad starts the one collective call that an engine can make after it has failed.
func (e *Engine) meetToLoad(ctx context.Context, terms string) error {
	if e.broken == nil {
		if err := e.meet(ctx, "Load", terms, e.unleased()); e.broken == nil {
			return err
		}
	}
	// Every rank has heard of the failure once they have met outside the engine.
	request := rendezvous.Request{Urgency: rendezvous.Together, Call: fmt.Sprintf("Load of the failed engine number %d", e.id)}
	if _, err := e.group.Wait(ctx, request, func() []byte { return nil }); err != nil {
		return err
	}
	e.group.Revive(e.id)
	e.dropGradient()
	return e.meet(ctx, "Load", terms, e.unleased())
}

func (e *Engine) load(ctx context.Context, from *source) error {
	e.broken = nil
	if from.whole() {
		for _, s := range e.stores {
			e.forgetGathered(s)
			s.due = nil
			for _, p := range s.updated() {
				p.page.Discard() // or it would be read from the swap file only to be overwritten
			}
		}
	} else if err := e.agree(ctx, e.catchUpAll(ctx)); err != nil {
		return err
	}
	e.dropGradient()
	for _, t := range e.tensors {
		if from.places[t.index].planes > 0 {
			t.version.Add(1)
			t.edited = false
		}
	}
	if !from.WeightsOnly {
		e.adopt(from.Manifest, from.match)
	}
	var err error
	for i, t := range from.Tensors {
		if err == nil && from.places[len(e.tensors)+i].planes > 0 {
			err = from.values.Next(t.Values)
		}
	}
	if err := e.agree(ctx, err); err != nil {
		return err
	}
	return e.fillShards(ctx, func(s *store, master, weights view) error {
		for i, p := range s.lasting() {
			if err := e.readPlane(from.values, p, s.stretches(i, from.places)); err != nil {
				return err
			}
		}
		for _, loaded := range s.stretches(0, from.places) {
			s.cast(master, weights, loaded.in)
		}
		return nil
	})
}

func (e *Engine) readPlane(from *checkpoint.Stream, p *plane, stretches []stretch) error {
	if len(stretches) == 0 {
		return nil
	}
	held := pins{account: e.work}
	defer held.release()
	values := held.inPlace(p, offload.Write)
	err := held.err
	for i := 0; i < len(stretches) && err == nil; i++ {
		err = from.Next(values.at(stretches[i].in))
	}
	return err
}
