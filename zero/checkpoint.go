package zero

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/engine/persist"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// Extra is the caller's own state in a checkpoint. Shared and Own may each have up to 1 GiB.
type Extra struct {
	// Shared, such as the position in the data, is saved from rank 0 and loaded on every rank.
	Shared []byte
	// Own, such as the state of a random stream, is each rank's.
	Own []byte
	// Tensors are saved from rank 0, as frozen parameters. Loading fills those of LoadOptions instead.
	Tensors []Tensor
	// OmitSources leaves out the weights that are still as their Spec.Source has them, and saves their checksums instead. The
	// checkpoint then loads only into an engine whose sources have the same bytes. See [Engine.ChecksumSources].
	OmitSources bool
}

// A Tensor is weights that the caller keeps outside the engine, such as a frozen layer's.
type Tensor struct {
	// Name is no parameter's, and no other Tensor's.
	Name  string
	Shape []int
	// Values are of any floating type, and on any device.
	Values device.Buffer
}

// outside checks the caller's tensors, and numbers them after the engine's.
func (e *Engine) outside(tensors []Tensor) (outside []*engine.Tensor, err error) {
	var faults fault.Fields
	named := map[string]bool{"": true}
	for i, t := range tensors {
		n, ok := countElements(t.Shape)
		faults.That(!named[t.Name] && e.byName[t.Name] == nil, "a tensor's name", fmt.Sprintf("%q", t.Name), "unique and not empty")
		faults.That(ok && n == t.Values.Len() && (n == 0 || t.Values.DType().IsFloat()), fmt.Sprintf("the tensor %q", t.Name),
			fmt.Sprint(t.Values.Len(), " of ", t.Values.DType()), fmt.Sprint("floats that fill the shape ", t.Shape))
		named[t.Name] = true
		class := chunk.Class{Frozen: true, Precision: cmp.Or(t.Values.DType(), device.Float32)}
		outside = append(outside, &engine.Tensor{Class: class, Index: len(e.params) + i, Name: t.Name, Shape: t.Shape, Len: n, Storage: t.Values})
	}
	return outside, faults.Err()
}

func (e *Engine) checkpointer() persist.Checkpointer {
	return persist.Checkpointer{Peers: e.peers, Shards: e.shards, Gatherer: e.gatherer, Stepper: e.stepper}
}

// Save replaces the checkpoint in a folder, which it makes if need be, and which all ranks must share. It is collective.
// Whenever it is cut short, even by a power cut, the folder holds the whole of the old checkpoint or of the new one.
//
// A checkpoint holds no gradient, so Save refuses between a backward pass and its Step. Its buffers are rank 0's.
// A failure to write it does the engine no harm.
func (e *Engine) Save(ctx context.Context, dir string) error { return e.SaveWith(ctx, dir, Extra{}) }

// SaveWith is [Engine.Save], with state of the caller's.
func (e *Engine) SaveWith(ctx context.Context, dir string, extra Extra) error {
	if e.shards.Rank > 0 {
		extra.Shared = nil
	}
	return e.call(ctx, func() error {
		outside, refusal := e.outside(extra.Tensors)
		refusal = cmp.Or(e.reducer.Unsaved(), e.restored(), refusal)
		if size := max(len(extra.Shared), len(extra.Own)); size > checkpoint.MaxExtra {
			refusal = fmt.Errorf("the caller's state has %d bytes, and may have %d", size, checkpoint.MaxExtra)
		}
		if err := e.meet(ctx, "Save", fmt.Sprint(e.terms(1), "\nOmitSources ", extra.OmitSources), refusal); err != nil {
			return err
		}
		folder := checkpoint.Folder{Path: dir, FS: e.files}
		if err := e.checkpointer().Save(ctx, folder, outside, extra.OmitSources, persist.Extra{Shared: extra.Shared, Own: extra.Own}); err != nil {
			return fmt.Errorf("saving a checkpoint: %w", err)
		}
		return nil
	})
}

// ChecksumSources reads the whole of every Spec.Source now, which the first save or load that omits them would otherwise do.
// Such a save is then quick, and needs the sources no more. It is collective.
func (e *Engine) ChecksumSources(ctx context.Context) error {
	return e.call(ctx, func() error {
		if err := e.meet(ctx, "ChecksumSources", "", nil); err != nil {
			return err
		}
		_, err := e.checkpointer().References(ctx, slices.DeleteFunc(slices.Clone(e.shards.Tensors), func(t *engine.Tensor) bool { return !t.AsInSource() }))
		return err
	})
}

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
	e.peers.Lock()
	defer e.unlock()
	if err := e.meetToLoad(ctx, fmt.Sprintf("Partial %v, WeightsOnly %v", options.Partial, options.WeightsOnly)); err != nil {
		return Loaded{}, err
	}
	defer trace.From(ctx).Begin(trace.Transfer, "load").End()
	outside, refusal := e.outside(options.Tensors)
	wanted := persist.Options{Partial: options.Partial, WeightsOnly: options.WeightsOnly, Outside: outside}
	from, err := e.checkpointer().Open(ctx, checkpoint.Folder{Path: dir, FS: e.files}, wanted, refusal)
	if err == nil {
		defer from.Close()
		e.peers.Life.Mend()
		e.perturber.Forget()
		e.reducer.Reset()
		err = e.checkpointer().Load(ctx, from)
	}
	if err != nil {
		return Loaded{}, fmt.Errorf("loading the checkpoint in %s: %w", dir, err)
	}
	return Loaded{Extra{Shared: from.Extra.Shared, Own: from.Extra.Own}, len(from.Saved.Files), from.Missing, from.Unused}, nil
}

// meetToLoad starts the one collective call that an engine can make after it has failed.
func (e *Engine) meetToLoad(ctx context.Context, terms string) error {
	life := &e.peers.Life
	if life.State() == engine.Closed {
		return ErrClosed
	}
	if err := e.peers.Ended(ctx); err != nil {
		return err
	}
	if life.Err() == nil {
		if err := e.meet(ctx, "Load", terms, cmp.Or(e.unleased(), e.restored())); life.Err() == nil || life.State() == engine.Closed {
			return err
		}
	}
	// Every rank has heard of the failure once they have met outside the engine.
	request := rendezvous.Request{Call: fmt.Sprintf("Load of the failed engine number %d", e.peers.Service)}
	if _, err := e.peers.Meet(ctx, request, func() []byte { return nil }); err != nil {
		return err
	}
	e.peers.Revive(e.peers.Service)
	e.reducer.Reset()
	refusal := e.unleased()
	if e.loans > 0 { // Their memory would be the mended engine's gradient.
		refusal = errors.New("a backward pass is still open, with gradients on loan: End it first")
	}
	return e.meet(ctx, "Load", terms, refusal)
}

// ReadExtra returns the caller's state that a rank saved in a checkpoint, and needs no engine. It has no Own if there
// was no such rank. If the folder holds no checkpoint, the error wraps [io/fs.ErrNotExist].
func ReadExtra(dir string, rank int) (Extra, error) {
	saved, err := checkpoint.Folder{Path: dir}.Open()
	if err != nil {
		return Extra{}, err
	}
	defer saved.Close()
	extra, err := persist.ReadExtra(saved, rank)
	return Extra{Shared: extra.Shared, Own: extra.Own}, err
}
