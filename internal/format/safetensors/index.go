package safetensors

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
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
