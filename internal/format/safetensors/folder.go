package safetensors

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// What follows the stem in the name of a model's only file, and in that of the index of its many.
const (
	Suffix      = ".safetensors"
	IndexSuffix = Suffix + ".index.json"
)

// A Folder reads the tensors of a model that lies in one file or many. It is safe for concurrent use.
// Its errors name the file.
type Folder struct {
	path    string // of the only file, or of the index
	files   []*os.File
	holders map[string]holder // by tensor
}

type holder struct {
	*Reader
	path string
}

// OpenFolder opens stem.safetensors in dir or, failing that, the files that stem.safetensors.index.json names.
// transformers has the stem "model", and peft "adapter_model".
func OpenFolder(dir, stem string) (*Folder, error) {
	base := filepath.Join(dir, stem)
	f := &Folder{path: base + Suffix, holders: map[string]holder{}}
	var err error
	switch pickle := pickleIn(dir, stem); {
	case mayExist(f.path):
		err = f.add(f.path)
	case mayExist(base + IndexSuffix):
		f.path = base + IndexSuffix
		err = f.addIndexed()
	case pickle != "":
		err = &PickleError{pickle}
	default:
		err = fmt.Errorf("%s: %w", f.path, fs.ErrNotExist)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// OpenFile opens one file, whatever its name, as a folder that holds no other.
func OpenFile(path string) (*Folder, error) {
	f := &Folder{path: path, holders: map[string]holder{}}
	if err := f.add(path); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// OpenIndex opens the files that an index names, whatever else lies beside it.
func OpenIndex(path string) (*Folder, error) {
	f := &Folder{path: path, holders: map[string]holder{}}
	if err := f.addIndexed(); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// mayExist is true of a broken link too, and of a path that cannot be looked at, so that opening it says what is wrong.
func mayExist(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func (f *Folder) add(path string) error {
	file, size, err := openRegular(path)
	if err != nil {
		return err
	}
	f.files = append(f.files, file)
	r, err := NewReader(file, size)
	if errors.Is(err, errPickle) {
		return &PickleError{path}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, name := range r.Names() {
		if other, taken := f.holders[name]; taken {
			return fmt.Errorf("%s: tensor %q is in %s too", path, name, other.path)
		}
		f.holders[name] = holder{r, path}
	}
	return nil
}

func (f *Folder) addIndexed() error {
	x, err := readIndex(f.path)
	if err != nil {
		return err
	}
	for _, file := range x.files() {
		if err := f.add(filepath.Join(filepath.Dir(f.path), file)); err != nil {
			return err
		}
		if len(f.holders) > len(x) { // The files would otherwise escape the limit on tensors.
			break
		}
	}
	for _, name := range f.Names() {
		if file := filepath.Base(f.Path(name)); x[name] != file {
			return fmt.Errorf("%s: it does not say that tensor %q is in %s, where it is", f.path, name, file)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(x)) {
		if _, ok := f.holders[name]; !ok {
			return fmt.Errorf("%s: it says that tensor %q is in %s, where it is not", f.path, name, x[name])
		}
	}
	return nil
}

// Names returns the names of the tensors, sorted.
func (f *Folder) Names() []string { return slices.Sorted(maps.Keys(f.holders)) }

// Path returns the file that holds a tensor or, if none does, the one that would have to name it.
func (f *Folder) Path(name string) string { return cmp.Or(f.holders[name].path, f.path) }

// Shape returns that of a tensor, or nil if there is none.
func (f *Folder) Shape(name string) []int64 {
	if h, ok := f.holders[name]; ok {
		return slices.Clone(h.entries[name].Shape)
	}
	return nil
}

// Count is [Reader.Count] of the file that holds the tensor.
func (f *Folder) Count(name string) (n int64, ok bool, err error) {
	h, ok := f.holders[name]
	if !ok {
		return 0, false, nil
	}
	if n, ok, err = h.Count(name); err != nil {
		return 0, false, fmt.Errorf("reading %s: %w", h.path, err)
	}
	return n, ok, nil
}

// Raw is [Reader.Raw] of the file that holds the tensor.
func (f *Folder) Raw(name string) (dtype string, data *io.SectionReader) {
	return f.holders[name].Raw(name)
}

// Floats is [Reader.Floats] of the file that holds the tensor. The function works until Close.
func (f *Folder) Floats(name string, shape []int) (func(dst []float32, offset int) error, error) {
	h, ok := f.holders[name]
	if !ok {
		return nil, fmt.Errorf("%s: it has no tensor %q", f.path, name)
	}
	read, err := h.Floats(name, shape)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", h.path, err)
	}
	return func(dst []float32, offset int) error {
		if err := read(dst, offset); err != nil {
			return fmt.Errorf("reading %s: %w", h.path, err)
		}
		return nil
	}, nil
}

// Close closes the files.
func (f *Folder) Close() (err error) {
	for _, file := range f.files {
		err = cmp.Or(err, file.Close())
	}
	f.files = nil
	return err
}
