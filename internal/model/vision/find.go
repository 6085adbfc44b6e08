package vision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/hub"
)

// A Request says which classifier is wanted, and for what data.
type Request struct {
	// Model is an architecture, which has random weights; or else a folder; or else a name on the hub.
	Model string
	// Weights, if set, is a safetensors file to take the place of the model's own.
	Weights string
	// Classes, unless it is 0 or what the weights are for, asks for a new head.
	Classes int
	// Size is the side of the model's images. Zero keeps its own.
	Size int
	// Data is the shape of the data's images, or zero if they differ. A new small-cnn takes it.
	Data imageset.Shape
	// Names are the data's classes. Nil keeps the model's, as long as the head is kept.
	Names []string
	// Seed fixes the weights that are random.
	Seed uint64
	// Note, for what the user should know, and Progress, for downloads, may be nil.
	Note     func(string)
	Progress func(file string, done, total int64)
}

func (r Request) notef(format string, args ...any) {
	if r.Note != nil {
		r.Note(fmt.Sprintf(format, args...))
	}
}

// IsArchitecture reports whether a model is named by its architecture, whatever folder may have that name.
func IsArchitecture(model string) bool { return architectures[model] != nil }

// Recognises reports whether a model is an architecture, or a folder whose configuration is meant for a classifier's.
func Recognises(model string) bool {
	config, _ := openConfig(filepath.Join(model, hub.Config))
	return IsArchitecture(model) || config.Architecture != ""
}

// Open returns the classifier in a folder: a finished run's, or one of timm's.
func Open(dir string) (*Model, error) {
	config, err := configIn(dir)
	if err != nil {
		return nil, explained(err)
	}
	return Request{Model: dir}.build(config, func() (*safetensors.Folder, error) { return safetensors.OpenFolder(dir, hub.Stem) })
}

// Find returns the classifier that is asked for. Its configuration is checked before any weights are downloaded.
func Find(ctx context.Context, r Request) (*Model, error) {
	if family, ok := architectures[r.Model]; ok {
		if _, err := os.Stat(filepath.Join(r.Model, hub.Config)); err == nil {
			r.notef("Taking %s for the architecture. For the folder of that name, give --model ./%[1]s.", r.Model)
		}
		config := family.plain(r.Data)
		config.Architecture = r.Model
		return r.build(config, nil)
	}
	config, err := r.findConfig(ctx)
	if err != nil {
		return nil, explained(err)
	}
	return r.build(config, func() (*safetensors.Folder, error) {
		dir, err := hub.Resolve(ctx, r.Model, hub.Weights, r.Progress)
		if err != nil {
			return nil, err
		}
		return safetensors.OpenFolder(dir, hub.Stem)
	})
}

func (r Request) findConfig(ctx context.Context) (Config, error) {
	if info, err := os.Stat(r.Model); err == nil && !info.IsDir() {
		return Config{}, refuseFile(r.Model)
	}
	dir, err := hub.Resolve(ctx, r.Model, hub.ConfigOnly, r.Progress)
	if err != nil {
		return Config{}, err
	}
	return configIn(dir)
}

// configIn reads a folder's configuration. If it has none but has pickled weights, the error is about those.
func configIn(dir string) (Config, error) {
	config, err := openConfig(filepath.Join(dir, hub.Config))
	if errors.Is(err, fs.ErrNotExist) {
		err = cmp.Or(onlyPickle(safetensors.OpenFolder(dir, hub.Stem)), err)
	}
	return config, err
}
