package inspect

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/format/gguf"
	"github.com/zeroshard/zeroshard/internal/model/llamacpp"
)

// GGUFSuffix ends the name of such a file.
const GGUFSuffix = ".gguf"

// WriteGGUF writes the model as [Export.WriteFile] does, at out or in that folder, and warns of its caveats. Unless
// modelfile is empty, Ollama's Modelfile goes there in the same way.
func (m *Model) WriteGGUF(ctx context.Context, out, modelfile string, precision gguf.Type, overwrite bool) (Written, error) {
	described, err := llamacpp.Describe(m.model)
	if err != nil {
		return Written{}, err
	}
	export := &Export{Name: "model" + GGUFSuffix, protect: m.protect}
	path := export.Path(out)
	if err := export.mayWrite(path, overwrite); err != nil {
		return Written{}, err
	}
	var recipe *Export
	if modelfile != "" {
		recipe = &Export{Name: "Modelfile", protect: m.protect}
		modelfile = recipe.Path(modelfile)
		text, err := modelfileAt(modelfile, path, described)
		if err = cmp.Or(err, recipe.mayWrite(modelfile, overwrite)); err != nil {
			return Written{}, fmt.Errorf("--modelfile: %w", err)
		}
		recipe.Write = func(_ context.Context, w io.Writer) error {
			_, err := io.WriteString(w, text)
			return err
		}
	}
	for _, caveat := range described.Caveats {
		m.progress.Note("Warning: " + caveat)
	}
	tensors, err := m.tensors(ctx, filepath.Dir(path))
	if err != nil {
		return Written{}, err
	}
	file := described.File(tensors, precision)
	if err := checkRoom(path, file.Size()); err != nil {
		return Written{}, err
	}
	export.Write = func(_ context.Context, w io.Writer) error { return file.Write(w) }
	size, err := export.WriteFile(ctx, path, overwrite)
	if err == nil && recipe != nil {
		_, err = recipe.WriteFile(ctx, modelfile, overwrite)
	}
	return Written{path, countOf(tensors), size}, err
}

// modelfileAt returns the text of a Modelfile at a path, which finds the GGUF file from there.
func modelfileAt(path, model string, described *llamacpp.Model) (string, error) {
	path, errPath := filepath.Abs(path)
	model, errModel := filepath.Abs(model)
	if err := cmp.Or(errPath, errModel); err != nil {
		return "", err
	}
	switch {
	case path == model:
		return "", fmt.Errorf("%s is the GGUF file itself", path)
	case filepath.Dir(path) == filepath.Dir(model): // so that they can move together
		model = "./" + filepath.Base(model)
	}
	return described.Modelfile(model)
}

// protect refuses to have a file replaced that may be one of the model's own.
func (m *Model) protect(path string) error {
	if filepath.Ext(path) != GGUFSuffix && filepath.Base(path) != "Modelfile" && m.readsFrom(filepath.Dir(path)) {
		return fmt.Errorf("%s may be part of the model; choose another path", path)
	}
	return nil
}
