package safetensors

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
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
	entries map[string]entry
}

// OpenFolder opens stem.safetensors in dir or, failing that, the files that stem.safetensors.index.json names.
// transformers has the stem "model", and peft "adapter_model".
func OpenFolder(dir, stem string) (*Folder, error) {
	base := filepath.Join(dir, stem)
	switch pickle := pickleIn(dir, stem); {
	case mayExist(base + Suffix):
		return OpenFile(base + Suffix)
	case mayExist(base + IndexSuffix):
		return OpenIndex(base + IndexSuffix)
	case pickle != "":
		return nil, &PickleError{pickle}
	}
	return nil, fmt.Errorf("%s: %w", base+Suffix, fs.ErrNotExist)
}

// OpenFile opens one file, whatever its name, as a folder that holds no other.
func OpenFile(path string) (*Folder, error) {
	file, size, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	f, err := NewFolder(path, file, size)
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	f.files = []*os.File{file}
	opened, _ := file.Stat() // A file that cannot be looked at is not watched.
	for name, e := range f.entries {
		e.file, e.opened = file, opened
		f.entries[name] = e
	}
	return f, nil
}

// Changed reports whether the file that holds a tensor has been written to since it was opened. To remove it, or to rename
// another over it, changes nothing for its readers.
func (f *Folder) Changed(name string) bool {
	e := f.entries[name]
	if e.opened == nil {
		return false
	}
	now, err := e.file.Stat()
	return err == nil && (now.Size() != e.opened.Size() || !now.ModTime().Equal(e.opened.ModTime()))
}

// NewFolder is OpenFile for a file of the given size that the caller has opened, and will close.
func NewFolder(path string, file io.ReaderAt, size int64) (*Folder, error) {
	entries, err := readHeader(path, file, size)
	if errors.Is(err, errPickle) {
		return nil, &PickleError{path}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Folder{path: path, entries: entries}, nil
}

// mayExist is true of a broken link too, and of a path that cannot be looked at, so that opening it says what is wrong.
func mayExist(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// openRegular looks before it opens, since opening a pipe would wait for ever.
func openRegular(path string) (_ *os.File, size int64, _ error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s: it is not a file", path)
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}

// Names returns the names of the tensors, sorted.
func (f *Folder) Names() []string { return slices.Sorted(maps.Keys(f.entries)) }

// Path returns the file that holds a tensor or, if none does, the one that would have to name it.
func (f *Folder) Path(name string) string { return cmp.Or(f.entries[name].path, f.path) }

// Shape returns that of a tensor, or nil if there is none.
func (f *Folder) Shape(name string) []int64 { return slices.Clone(f.entries[name].Shape) }

// Close closes the files.
func (f *Folder) Close() (err error) {
	for _, file := range f.files {
		err = cmp.Or(err, file.Close())
	}
	f.files = nil
	return err
}

var errPickle = errors.New("it is not a safetensors file but a PyTorch pickle, which is not read because it can run code")

// A PickleError refuses weights that torch.save wrote. How to convert them depends on the model, so the caller says.
type PickleError struct{ Path string }

func (e *PickleError) Error() string { return e.Path + ": " + errPickle.Error() }

// pickled reports whether a file's first 8 bytes are those of torch.save's zip archive, or of the bare pickles that it
// wrote before PyTorch 1.6, which start with their protocol. A header's length can begin as the latter do.
func pickled(head []byte) bool {
	return bytes.HasPrefix(head, []byte("PK\x03\x04")) || head[0] == 0x80 && 2 <= head[1] && head[1] <= 5
}

var checkpointName = regexp.MustCompile(`(?i)^[^.].*\.(pth|pth\.tar|pt|ckpt)$`)

// pickleIn returns the file in dir that is likeliest to hold pickled weights, if any is named as those are.
func pickleIn(dir, stem string) string {
	for _, name := range []string{stem + ".bin", "pytorch_" + stem + ".bin", "pytorch_" + stem + ".bin.index.json"} {
		if path := filepath.Join(dir, name); mayExist(path) {
			return path
		}
	}
	entries, _ := os.ReadDir(dir) // A folder that cannot be read has none.
	for _, entry := range entries {
		if checkpointName.MatchString(entry.Name()) {
			return filepath.Join(dir, entry.Name())
		}
	}
	return ""
}
