package pretrained

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/zero"
)

// stateDict stores each parameter under its own name.
var stateDict = weights.Naming{Counter: weights.CountsBatches, InPlace: true}

// OpenWeights makes specs take their values from a safetensors file, which must have a tensor of each one's name and shape, and
// no others. They stream in as an engine needs them, so close the file after the engine.
func OpenWeights(path string, specs []zero.Spec) (io.Closer, error) {
	file, err := safetensors.OpenFile(path)
	if err != nil {
		return nil, err
	}
	loaded := slices.Clone(specs)
	if err := weights.InitFrom(file, loaded, stateDict); err != nil {
		_ = file.Close() // It was only read.
		return nil, err
	}
	copy(specs, loaded)
	return file, nil
}

// SaveWeights writes the master weights of some of an engine's parameters as a safetensors file in float32, which
// PyTorch's load_state_dict takes. It is collective. Rank 0 writes, a piece at a time, and replaces the file only when it is whole.
func SaveWeights(ctx context.Context, engine *zero.Engine, path string, specs []zero.Spec) error {
	return onFirstRank(ctx, engine, path, func() error {
		return replace(path, func(w io.Writer) error { return stateDict.Layout("", names(specs)).WriteMasters(ctx, w, engine) })
	})
}

// saveFolder writes the weights first, since they are what a disk may have no room for.
func saveFolder(ctx context.Context, engine *zero.Engine, dir string, layout weights.Layout, others safetensors.Files) error {
	return onFirstRank(ctx, engine, dir, func() error {
		for _, config := range []string{hub.Config, hub.AdapterConfig} {
			if _, err := os.Stat(filepath.Join(dir, config)); err == nil && others[config] == nil {
				return fmt.Errorf("it has another model's %s, which loaders would take for this one's", config)
			}
		}
		err := replace(filepath.Join(dir, layout.File), func(w io.Writer) error { return layout.WriteMasters(ctx, w, engine) })
		for _, name := range slices.Sorted(maps.Keys(others)) {
			if err == nil {
				err = replace(filepath.Join(dir, name), others[name])
			}
		}
		return err
	})
}

func replace(path string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return system.Replace(path, write, func(err error) error { return err })
}

// onFirstRank has rank 0 save, while the others serve its reads. It fails on all ranks or on none.
func onFirstRank(ctx context.Context, engine *zero.Engine, path string, save func() error) (err error) {
	failures := []float64{0}
	if engine.Group().Rank() == 0 {
		if err = save(); err != nil {
			failures[0], err = 1, fmt.Errorf("saving %s: %w", path, err)
		}
	}
	if err = cmp.Or(err, engine.Group().Sum(ctx, failures)); err == nil && failures[0] > 0 {
		return fmt.Errorf("rank 0 could not save %s", path)
	}
	return err
}

func names(specs []zero.Spec) (all []string) {
	for _, spec := range specs {
		all = append(all, spec.Name)
	}
	return all
}
