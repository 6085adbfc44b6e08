package inspect

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/host/disk"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// A Model is a language model to be exported whole, with its adapter merged in if it has one. The caller must Close it.
type Model struct {
	model    *language.Model
	progress train.Progress

	saved    *Checkpoint // whose weights stand in for the folder's, if any
	unpacked *os.File    // those weights as safetensors
}

// OpenModel takes a run's folder, its checkpoint's, that of any model or adapter, or a name on the hub. A finished run
// gives its results, and a stopped one its checkpoint. No weights are downloaded yet.
func OpenModel(ctx context.Context, name string, progress train.Progress) (_ *Model, err error) {
	m, folder := &Model{progress: progress}, name
	bare := rundir.Has(name, checkpoint.ManifestName) && !language.Recognises(name)
	if bare {
		folder = filepath.Join(name, "..")
	}
	if vision.Recognises(folder) || bare && !language.Recognises(folder) {
		return nil, fmt.Errorf("%s is not a language model, nor a checkpoint within the folder of one; without --merge or GGUF, export writes any run's weights", name)
	}
	if m.model, err = language.Open(ctx, language.Request{Name: folder, Want: hub.AllButWeights, Progress: progress.Reading}); err != nil {
		return nil, err
	}
	if bare || rundir.HasCheckpoint(name) && !rundir.Has(name, rundir.Summary) {
		if m.saved, err = Open(name); err == nil {
			progress.Note(m.saved.provenance())
		}
	}
	return m, err
}

// Close closes the model's files.
func (m *Model) Close() {
	m.model.Close()
	if m.saved != nil {
		m.saved.Close()
	}
	if m.unpacked != nil {
		_ = m.unpacked.Close() // It is scratch.
	}
}

// Written says what an export has made.
type Written struct {
	Path  string
	Count Count
	Bytes int64
}

// readsFrom reports whether any of the model's files are in a folder.
func (m *Model) readsFrom(dir string) bool {
	return rundir.Has(dir, checkpoint.ManifestName) && !language.Recognises(dir) ||
		slices.ContainsFunc(m.model.Folders(), func(folder string) bool { return sameFile(folder, dir) })
}

// tensors returns the merged ones, which show their progress and fail once the context has ended.
func (m *Model) tensors(ctx context.Context, scratch string) ([]safetensors.Tensor, error) {
	if err := m.model.Fetch(ctx, m.progress.Reading); err != nil {
		return nil, err
	}
	trained, err := m.unpack(ctx, scratch)
	if err != nil {
		return nil, err
	}
	tensors, err := m.model.Merge(trained)
	var before int64
	total := 4 * countOf(tensors).Values
	for i, t := range tensors {
		done := before
		before += t.Bytes()
		tensors[i].ReadRows = func(dst []float32, lo, hi int) error {
			m.progress.Reading("the weights", done, total)
			return cmp.Or(context.Cause(ctx), t.ReadRows(dst, lo, hi))
		}
	}
	return tensors, err
}

// unpack copies the checkpoint's trained weights, if there is one, to a temporary file. A checkpoint is read in one
// order, and a merge needs any.
func (m *Model) unpack(ctx context.Context, scratch string) (*safetensors.Folder, error) {
	if m.saved == nil {
		return nil, nil
	}
	if err := m.checkBase(ctx); err != nil {
		return nil, fmt.Errorf("the checkpoint in %s does not suit its base: %w", m.saved.Dir, err)
	}
	export, err := m.saved.Export(device.Float32)
	if err != nil {
		return nil, err
	}
	if err := checkRoom(scratch, 4*export.Count.Values); err != nil {
		return nil, err
	}
	if m.unpacked, err = disk.CreateTemp(scratch, safetensors.Suffix, 0); err != nil {
		return nil, unwritable(scratch, err)
	}
	if err := export.Write(ctx, system.NewWriter(m.unpacked)); err != nil {
		return nil, err
	}
	size, err := m.unpacked.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	return safetensors.NewFolder(m.saved.Dir, m.unpacked, size)
}

// checkBase compares the weights that the checkpoint omits with those of the model's files, read as its run read them.
func (m *Model) checkBase(ctx context.Context) error {
	run, err := m.saved.Run()
	if err != nil || run == nil || len(m.saved.Omitted) == 0 {
		return err
	}
	sources, err := m.model.BaseSources(run.Fixed["--quantize"] == "nf4")
	for _, was := range m.saved.Omitted {
		if is, ok := sources[was.Name]; ok && err == nil {
			var sum uint32
			sum, err = is.Source.Checksum(ctx, safetensors.Elements(is.Shape))
			err = cmp.Or(err, was.Check(checkpoint.Refer(is.Name, is.Shape, is.Source, sum)))
		}
	}
	return err
}

func countOf(tensors []safetensors.Tensor) Count {
	count := Count{Tensors: int64(len(tensors))}
	for _, t := range tensors {
		count.Values += int64(safetensors.Elements(t.Shape))
	}
	return count
}

// checkRoom refuses to start on what would fill the disk. One that does not say what is free gets the benefit of the doubt.
func checkRoom(path string, size int64) error {
	if free, err := system.FreeDisk(path); err == nil && free < size {
		return fmt.Errorf("%s needs %s, and its disk has %s free; choose another --out, or a smaller --precision", path, train.Bytes(size), train.Bytes(free))
	}
	return nil
}
