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
	// Data is the shape of the data's images, or zero if they differ. See [TakesDataShape].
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
func IsArchitecture(model string) bool { return familyOf(model) != nil }

// Recognises reports whether a model is an architecture, or a folder whose configuration is meant for a classifier's.
func Recognises(model string) bool {
	config, _ := configIn(model)
	return IsArchitecture(model) || config.Architecture != ""
}

// Open returns the classifier in a folder: a finished run's, or one of timm's.
func Open(dir string) (*Model, error) {
	return Request{Model: dir}.open(func(hub.Want) (string, error) { return dir, nil })
}

// Find returns the classifier that is asked for. Its configuration is checked before any weights are downloaded.
func Find(ctx context.Context, r Request) (*Model, error) {
	if family := familyOf(r.Model); family != nil {
		if _, err := os.Stat(filepath.Join(r.Model, hub.Config)); err == nil {
			r.notef("Taking %s for the architecture. For the folder of that name, give --model ./%[1]s.", r.Model)
		}
		config := family.plain(r.Data)
		config.Architecture = r.Model
		return r.build(config, nil)
	}
	return r.open(func(want hub.Want) (string, error) { return r.locate(ctx, want) })
}

// locate returns the folder of a model that is no architecture.
func (r Request) locate(ctx context.Context, want hub.Want) (string, error) {
	if info, err := os.Stat(r.Model); err == nil && !info.IsDir() {
		misplaced := fmt.Errorf("%s is a file, and a file of weights goes to --weights", r.Model)
		return "", cmp.Or(onlyPickle(safetensors.OpenFile(r.Model)), misplaced)
	}
	return hub.Resolve(ctx, r.Model, want, r.Progress)
}

// open reads a model's folder. If that has no configuration but has pickled weights, the error is about those.
func (r Request) open(locate func(hub.Want) (string, error)) (*Model, error) {
	dir, err := locate(hub.ConfigOnly)
	if err != nil {
		return nil, withModelRemedy(err)
	}
	config, err := configIn(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = cmp.Or(onlyPickle(safetensors.OpenFolder(dir, hub.Stem)), err)
	}
	if err != nil {
		return nil, withModelRemedy(err)
	}
	return r.build(config, locate)
}

func configIn(dir string) (Config, error) { return openConfig(filepath.Join(dir, hub.Config)) }

// NamesIn returns the classes that a folder's configuration names, or nil if it has none that can be read.
func NamesIn(dir string) []string {
	config, _ := configIn(dir)
	return config.Names
}

// TrainedNames returns the classes that the request's weights were trained on, or nil if nothing says. A file of weights
// has no names, but in a run's folder it lies beside them.
func (r Request) TrainedNames(ctx context.Context) []string {
	if r.Weights != "" {
		if names := NamesIn(filepath.Dir(r.Weights)); names != nil {
			return names
		}
	}
	if !IsArchitecture(r.Model) {
		if dir, err := r.locate(ctx, hub.ConfigOnly); err == nil { // Find reports what is wrong.
			return NamesIn(dir)
		}
	}
	return nil
}
