package vision

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/internal/safetensors"
	"github.com/zeroshard/zeroshard/internal/weights"
	"github.com/zeroshard/zeroshard/zero"
)

const remedy = "give --model the folder of a finished run, as that run wrote it"

// A Model is a classifier and the source of its weights, from which any number of engines can be made.
type Model struct {
	Config Config
	Specs  []zero.Spec
	folder *safetensors.Folder // that the specs read, if any
}

// New returns a classifier with random weights.
func New(config Config, seed uint64) (*Model, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	return &Model{Config: config, Specs: config.Layer().Specs(seed)}, nil
}

// Open returns the classifier that a run left in a folder. The caller must Close it once its engines are made.
func Open(dir string) (_ *Model, err error) {
	path := filepath.Join(dir, rundir.Config)
	config, err := openConfig(path)
	if err != nil {
		return nil, unusable(path, err)
	}
	m := &Model{Config: config, Specs: config.Layer().Specs(0)}
	if m.folder, err = safetensors.OpenFolder(dir, "model"); err == nil {
		err = weights.InitFrom(m.folder, m.Specs, weights.Naming{})
	}
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("%w; %s", err, remedy)
	}
	return m, nil
}

// Close closes the model's file.
func (m *Model) Close() {
	if m.folder != nil {
		_ = m.folder.Close() // It was only read.
	}
}

func openConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer file.Close()
	return readConfig(file)
}

func unusable(path string, err error) error {
	if opening, ok := err.(*os.PathError); ok { //nolint:errorlint // Only a bare one would repeat the path.
		err = opening.Err
	}
	return fmt.Errorf("%s: %w; %s", path, err, remedy)
}
