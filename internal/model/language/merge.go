package language

import (
	"io"
	"os"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/hub"
)

// Merge returns the model's tensors with its adapter added in, if it has one. Unless it is nil, trained stands in for
// the weights in the folder that was opened. The tensors can be read until both are closed.
func (m *Model) Merge(trained *safetensors.Folder) (_ []safetensors.Tensor, err error) {
	specs := m.Specs(0)
	switch {
	case trained == nil:
		err = m.Load(specs)
	case m.adapterDir == "":
		err = m.InitFrom(specs, trained)
	default:
		if err = m.load(m.dir, hub.Stem, specs, m.InitFrom); err == nil {
			err = m.InitAdapterFrom(specs, trained)
		}
	}
	return m.Merged(specs), err
}

// Description returns the files that go with the model's trained weights: its config, and those of its tokenizer.
func (m *Model) Description() safetensors.Files {
	_, config := m.Files()
	base, revision := m.Base()
	files := safetensors.Files{config: func(w io.Writer) error { return m.WriteConfig(w, base, revision) }}
	for _, name := range hub.Companions {
		if path := filepath.Join(m.TextDir(), name); exists(path) {
			files[name] = CopyOf(path)
		}
	}
	return files
}

// CopyOf returns a function that writes what a file holds.
func CopyOf(path string) func(io.Writer) error {
	return func(w io.Writer) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(w, file)
		return err
	}
}

// Companion returns the path of a file that goes with the weights, or "" if the model has none. That is the one beside
// its tokenizer, but peft saves no generation_config.json, so the model under an adapter gives that.
func (m *Model) Companion(name string) string {
	if path := filepath.Join(m.TextDir(), name); exists(path) {
		return path
	}
	if path := filepath.Join(m.dir, name); name == hub.GenerationConfig && exists(path) {
		return path
	}
	return ""
}
