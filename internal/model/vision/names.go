package vision

import (
	"context"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/model/hub"
)

// NamesIn returns the classes that a folder's configuration names, or nil if it has none that can be read.
func NamesIn(dir string) []string {
	config, _ := openConfig(filepath.Join(dir, hub.Config))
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
	if architectures[r.Model] != nil {
		return nil
	}
	config, _ := r.findConfig(ctx) // Find reports what is wrong.
	return config.Names
}
