package zero

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
	"github.com/zeroshard/zeroshard/offload"
)

// Extra is the caller's own state in a checkpoint. Shared and Own may each have up to 1 GiB.
type Extra struct {
	// Shared, such as the position in the data, is saved from rank 0 and loaded on every rank.
	Shared []byte
	// Own, such as the state of a random stream, is each rank's.
	Own []byte
	// Tensors are saved from rank 0, as frozen parameters. Loading fills those of LoadOptions instead.
	Tensors []Tensor
}

// A Tensor is weights that the caller keeps outside the engine, such as a frozen layer's.
type Tensor struct {
	// Name is no parameter's, and no other Tensor's.
	Name  string
	Shape []int
	// Values are of any floating type, and on any device.
	Values device.Buffer
}

func (e *Engine) checkTensors(tensors []Tensor) error {
	var faults fault.Fields
	named := map[string]bool{"": true}
	for _, t := range tensors {
		n, ok := countElements(t.Shape)
		faults.That(!named[t.Name] && e.byName[t.Name] == nil, "a tensor's name", fmt.Sprintf("%q", t.Name), "unique and not empty")
		faults.That(ok && n == t.Values.Len() && (n == 0 || t.Values.DType().IsFloat()), fmt.Sprintf("the tensor %q", t.Name),
			fmt.Sprint(t.Values.Len(), " of ", t.Values.DType()), fmt.Sprint("floats that fill the shape ", t.Shape))
		named[t.Name] = true
	}
	return faults.Err()
}

// Save replaces the checkpoint in a folder, which it makes if need be, and which all ranks must share. It is collective.
// Whenever it is cut short, even by a power cut, the folder holds the whole of the old checkpoint or of the new one.
//
// A checkpoint holds no gradient, so Save refuses between a backward pass and its Step. Its buffers are rank 0's.
// A failure to write it does the engine no harm.
func (e *Engine) Save(ctx context.Context, dir string) error { return e.SaveWith(ctx, dir, Extra{}) }

// SaveWith is [Engine.Save], with state of the caller's.
func (e *Engine) SaveWith(ctx context.Context, dir string, extra Extra) error {
	if e.group.Rank() > 0 {
		extra.Shared = nil
	}
	return e.call(ctx, func() error {
		refusal := cmp.Or(e.gradient.pending(), e.checkTensors(extra.Tensors))
		if size := max(len(extra.Shared), len(extra.Own)); size > checkpoint.MaxExtra {
			refusal = fmt.Errorf("the caller's state has %d bytes, and may have %d", size, checkpoint.MaxExtra)
		}
		if err := e.meet(ctx, "Save", e.terms(1), refusal); err != nil {
			return err
		}
		defer trace.From(ctx).Begin(trace.Transfer, "save").End()
		if err := e.save(ctx, checkpoint.Folder{Path: dir, FS: e.files}, extra); err != nil {
			return fmt.Errorf("saving a checkpoint: %w", err)
		}
		return nil
	})
}

// save has rank 0 begin a save, every rank write its file, and rank 0 commit them.
func (e *Engine) save(ctx context.Context, folder checkpoint.Folder, extra Extra) (err error) {
	manifest, leads := e.manifest(extra.Tensors), e.group.Rank() == 0
	if leads {
		manifest.Save, err = folder.Begin()
	}
	numbers, err := collect(ctx, e, manifest.Save, err)
	if err != nil {
		return err
	}
	file, err := e.writeShards(ctx, folder, numbers[0], manifest.Params, extra)
	if manifest.Files, err = collect(ctx, e, file, err); err == nil {
		if leads {
			err = folder.Commit(manifest)
		}
		err = e.group.Agree(ctx, err)
	}
	if err != nil && leads {
		_ = folder.Tidy() // or else the next save does
	}
	return err
}

// collect returns every rank's value, or the error of the lowest rank that has one. All must call it together.
func collect[T any](ctx context.Context, e *Engine, mine T, failure error) ([]T, error) {
	text, err := json.Marshal(mine)
	if err := e.group.Agree(ctx, cmp.Or(failure, err)); err != nil {
		return nil, err
	}
	texts, err := e.group.AllGather(ctx, wire.Writer(text))
	values := make([]T, len(texts))
	for rank := range texts {
		err = cmp.Or(err, json.Unmarshal(texts[rank], &values[rank]))
	}
	return values, err
}

func (e *Engine) writeShards(ctx context.Context, folder checkpoint.Folder, save int, params []checkpoint.Param, extra Extra) (checkpoint.File, error) {
	w, err := folder.Create(save, e.group.Rank(), params)
	if err != nil {
		return checkpoint.File{}, err
	}
	defer w.Abandon()
	places := make([]place, len(e.tensors))
	for i, p := range params[:len(places)] {
		if e.tensors[i].Kind != Buffer || e.group.Rank() == 0 {
			places[i] = place{i, 1 + len(p.State)}
		}
	}
	defer e.work.Expect()
	for _, s := range e.stores {
		// An update that is due runs just now, so that the chunk is read from the swap file once for both.
		if err := cmp.Or(e.failIf(e.catchUp(ctx, s)), context.Cause(ctx)); err != nil {
			return checkpoint.File{}, err
		}
		e.expectSaving(s.id)
		for i, p := range s.lasting() {
			if err := e.writePlane(w, p, s.stretches(i, places)); err != nil {
				return checkpoint.File{}, err
			}
		}
	}
	for i, t := range extra.Tensors {
		if e.group.Rank() == 0 && t.Values.Len() > 0 {
			if err := w.Write(checkpoint.Span{Param: len(places) + i, Hi: t.Values.Len()}, t.Values); err != nil {
				return checkpoint.File{}, err
			}
		}
	}
	return w.Finish(extra.Shared, extra.Own)
}

func (e *Engine) writePlane(w *checkpoint.Writer, p *plane, stretches []stretch) error {
	held := pins{account: e.work}
	defer held.release()
	var values view
	for i, s := range stretches {
		switch {
		case s.Plane == 0:
			if i == 0 {
				values = e.currentMaster(&held, s.fragment.store)
			}
		case s.fragment.started:
			values = held.inPlace(p, offload.Read)
		default: // no row of this sparse chunk has had a gradient
			if values = held.scratch(s.in, device.Float32); held.err == nil {
				compute.Launch(e.on, compute.Fill{Dst: values.buffer})
			}
		}
		if held.err != nil {
			return e.failIf(held.err)
		}
		if err := w.Write(s.Span, values.at(s.in)); err != nil {
			return err
		}
	}
	return nil
}

// expectSaving tells the pool of the pages that are saved next, from a chunk on.
func (e *Engine) expectSaving(from int) {
	var pages []*offload.Page
	for _, s := range e.stores[from:min(from+2, len(e.stores))] {
		planes := s.lasting()
		if len(s.due) > 0 {
			planes = s.updated()
		}
		pages = append(pages, pagesOf(planes)...)
	}
	e.work.Expect(pages...)
}
