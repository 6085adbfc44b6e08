package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/natefinch/atomic"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// WriteFolder writes the model as transformers saves one, in files of up to shardBytes of weights. It replaces another
// model's files only if told to, and only once all its own are whole. It leaves any other file alone.
func (m *Model) WriteFolder(ctx context.Context, dir string, precision device.DType, shardBytes int64, overwrite bool) (Written, error) {
	if _, err := m.replaced(dir, overwrite); err != nil {
		return Written{}, err
	}
	if !rundir.Has(dir, ".") {
		defer os.Remove(dir) // Only an empty folder goes.
	}
	draft := draftIn(dir)
	if err := os.MkdirAll(draft, 0o777); err != nil {
		return Written{}, unwritable(dir, err)
	}
	defer os.RemoveAll(draft)

	tensors, err := m.tensors(ctx, dir)
	if err != nil {
		return Written{}, err
	}
	for i := range tensors {
		tensors[i].DType = precision
	}
	written := Written{Path: dir, Count: countOf(tensors)}
	if err := checkRoom(dir, written.Count.Values*int64(precision.Size())); err != nil {
		return Written{}, err
	}
	files := safetensors.Shard(hub.Stem, tensors, shardBytes)
	maps.Copy(files, m.companions())
	files[rundir.Config] = func(w io.Writer) error { return m.model.WriteMergedConfig(w, precision) }
	if written.Bytes, err = fill(draft, files, func(err error) error { return unwritable(dir, err) }); err != nil {
		return Written{}, err
	}
	old, err := m.replaced(dir, overwrite) // Some may have appeared in the meantime.
	if err != nil {
		return Written{}, err
	}
	if rundir.HasOwnReadme(dir) {
		delete(files, rundir.Readme)
	}
	return written, unwritable(dir, publish(draft, dir, old, slices.Collect(maps.Keys(files))))
}

// replaced returns the names of the files that another model has in a folder, if they may be replaced.
func (m *Model) replaced(dir string, overwrite bool) (names []string, err error) {
	if m.readsFrom(dir) || rundir.Has(dir, rundir.AdapterConfig, rundir.Metrics) {
		return nil, fmt.Errorf("%s is the folder of a run, an adapter or the model itself; choose another --out", dir)
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, unwritable(dir, err)
	}
	for _, entry := range entries {
		if name := entry.Name(); name == rundir.Config || safetensors.OfStem(hub.Stem, name) || slices.Contains(hub.Companions, name) {
			names = append(names, name)
		}
	}
	if len(names) > 0 && !overwrite {
		return nil, fmt.Errorf("%s already has a model's %s; choose another --out, or pass --overwrite", dir, names[0])
	}
	if rundir.IsCard(filepath.Join(dir, rundir.Readme)) {
		names = append(names, rundir.Readme)
	}
	return names, nil
}

// companions returns the tokenizer's files and a card. An adapter's own card would tell the hub to load it with peft.
func (m *Model) companions() safetensors.Files {
	files := safetensors.Files{}
	for _, name := range append([]string{rundir.Readme}, hub.Companions...) {
		if path := m.model.Companion(name); path != "" {
			files[name] = language.CopyOf(path)
		}
	}
	if lora := m.model.LoRA; lora != nil {
		base, _ := m.model.Base()
		card := rundir.Card{Base: base, Facts: [][2]string{{"LoRA, merged into the weights", fmt.Sprintf("rank %d, alpha %g", lora.Rank, lora.Alpha)}}}
		files[rundir.Readme] = func(w io.Writer) error {
			_, err := w.Write(card.Text())
			return err
		}
	}
	return files
}

// fill writes files in a folder, and returns the sum of their sizes.
func fill(dir string, files safetensors.Files, explain func(error) error) (size int64, err error) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			return 0, explain(err)
		}
		if err := system.Fill(file, files[name], explain); err != nil {
			return 0, err
		}
		info, err := os.Stat(file.Name())
		if err != nil {
			return 0, explain(err)
		}
		size += info.Size()
	}
	return size, nil
}

// publish moves a draft's files in place of the old. The config leaves first and arrives last, so that nothing can load
// a mixture of two models.
func publish(draft, dir string, old, fresh []string) error {
	others := func(names []string) []string {
		return slices.DeleteFunc(names, func(name string) bool { return name == rundir.Config })
	}
	for _, name := range append([]string{rundir.Config}, others(old)...) {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, name := range append(others(fresh), rundir.Config) {
		if err := atomic.ReplaceFile(filepath.Join(draft, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
