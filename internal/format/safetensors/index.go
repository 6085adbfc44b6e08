package safetensors

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/zeroshard/zeroshard/internal/format/jsonwalk"
	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

const maxFiles = 4096 // of one index

// An index gives the file that holds each tensor. Every file has a plain name, and lies beside the index.
type index map[string]string

// IndexedFiles returns the files that the index at path names, sorted. They are plain names, safe to join to a folder.
func IndexedFiles(path string) ([]string, error) {
	x, err := readIndex(path)
	return x.files(), err
}

// OpenIndex opens the files that an index names, whatever else lies beside it.
func OpenIndex(path string) (*Folder, error) {
	x, err := readIndex(path)
	if err != nil {
		return nil, err
	}
	f := &Folder{path: path, entries: map[string]entry{}}
	if err := f.addIndexed(x); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Folder) addIndexed(x index) error {
	for _, file := range x.files() {
		part, err := OpenFile(filepath.Join(filepath.Dir(f.path), file))
		if err != nil {
			return err
		}
		f.files = append(f.files, part.files...)
		for _, name := range part.Names() {
			if other, taken := f.entries[name]; taken {
				return fmt.Errorf("%s: tensor %q is in %s too", part.path, name, other.path)
			}
			f.entries[name] = part.entries[name]
		}
		if len(f.entries) > len(x) { // The files would otherwise escape the limit on tensors.
			break
		}
	}
	for _, name := range f.Names() {
		if file := filepath.Base(f.Path(name)); x[name] != file {
			return fmt.Errorf("%s: it does not say that tensor %q is in %s, where it is", f.path, name, file)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(x)) {
		if _, ok := f.entries[name]; !ok {
			return fmt.Errorf("%s: it says that tensor %q is in %s, where it is not", f.path, name, x[name])
		}
	}
	return nil
}

func (x index) files() []string { return slices.Compact(slices.Sorted(maps.Values(x))) }

func readIndex(path string) (index, error) {
	file, size, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if size > maxJSONBytes {
		return nil, fmt.Errorf("%s: it has %d bytes, where %d is the most for an index", path, size, maxJSONBytes)
	}
	x, err := parseIndex(io.LimitReader(file, size))
	if err != nil {
		return nil, fmt.Errorf("%s: it is damaged: %w", path, err)
	}
	return x, nil
}

func parseIndex(r io.Reader) (index, error) {
	x := index{}
	err := parseObject(plaintext.Decode(r), func(d *jsonwalk.Decoder, key string) error {
		if key != "weight_map" {
			return d.Skip()
		}
		return d.Object(maxKeys, func(name string) (err error) {
			if x[name], err = readString(d); err != nil || !plain(x[name]) {
				return fmt.Errorf("tensor %q is in %.80q, which is not the name of a file in the same folder", name, x[name])
			}
			return nil
		})
	})
	switch {
	case err != nil:
		return nil, err
	case len(x) == 0:
		return nil, errors.New("its weight_map names no tensor")
	case len(x.files()) > maxFiles:
		return nil, fmt.Errorf("it names more than %d files", maxFiles)
	}
	return x, nil
}

// plain reports whether name stays in its folder on every system.
func plain(name string) bool {
	return filepath.IsLocal(name) && name != "." && len(name) <= 255 &&
		!strings.ContainsAny(name, `/\:`) && !strings.ContainsFunc(name, unicode.IsControl)
}
