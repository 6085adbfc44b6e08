package imageset

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/zeroshard/zeroshard/internal/idx"
)

// A Split is the part of a data set that is for training or for testing.
type Split string

// The splits.
const (
	Train Split = "train"
	Test  Split = "test"
)

// A Folder holds a data set as IDX files.
type Folder struct {
	Name string // for messages
	FS   fs.FS
}

// Dir returns the Folder at a path.
func Dir(path string) Folder { return Folder{path, os.DirFS(path)} }

// Load reads one split.
func (f Folder) Load(split Split) (Set, error) {
	imageFile, labelFile, err := f.find(split)
	if err != nil {
		return Set{}, err
	}
	images, err := f.read(imageFile, "images", 3)
	if err != nil {
		return Set{}, err
	}
	labels, err := f.read(labelFile, "labels", 1)
	if err != nil {
		return Set{}, err
	}
	if images.Shape[0] != labels.Shape[0] {
		return Set{}, fmt.Errorf("%s has %d images but %s has %d labels; use files from the same data set and split",
			f.path(imageFile), images.Shape[0], labelFile, labels.Shape[0])
	}
	return Set{Shape{1, images.Shape[1], images.Shape[2]}, images.Data, labels.Data}, nil
}

func (f Folder) path(name string) string { return filepath.Join(f.Name, name) }

func (f Folder) read(name, content string, dims int) (idx.Array, error) {
	array, err := idx.ReadFile(f.FS, name)
	switch {
	case err != nil:
		return array, fmt.Errorf("%s: %w", f.path(name), err)
	case len(array.Shape) != dims:
		return array, fmt.Errorf("%s has shape %v, but %s are %d-dimensional; check that images and labels are not swapped",
			f.path(name), array.Shape, content, dims)
	case len(array.Data) == 0:
		return array, fmt.Errorf("%s has shape %v, so it holds no %s; use a file that has some", f.path(name), array.Shape, content)
	}
	return array, nil
}

// fileName matches names such as t10k-images.idx3-ubyte and emnist-digits-train-labels-idx1-ubyte.gz, in lower
// case. It captures the data set, the split and the content. macOS's "._" companions do not match.
var fileName = regexp.MustCompile(`^([^.].*[-_])?(train|t10k|test)[-_](images|labels)[-._]idx\d[-._]ubyte(?:\.gz)?$`)

// find returns the names of a split's files. Of a file and its gzipped copy, the first sorts first and is taken.
func (f Folder) find(split Split) (images, labels string, err error) {
	entries, err := fs.ReadDir(f.FS, ".")
	if err != nil {
		cause := cmp.Or(errors.Unwrap(err), err) // without the path, which is only "."
		return "", "", fmt.Errorf("%s: %w; name a folder that holds IDX files", f.Name, cause)
	}
	files := map[string]string{}
	var first, dataSet string
	for _, entry := range entries {
		name := entry.Name()
		match := fileName.FindStringSubmatch(strings.ToLower(name))
		if match == nil || entry.IsDir() {
			continue
		}
		if first == "" {
			first, dataSet = name, match[1]
		}
		if match[1] != dataSet {
			return "", "", fmt.Errorf("%s holds more than one data set (%s, %s); give each a folder of its own", f.Name, first, name)
		}
		if content := match[3]; (match[2] == "train") == (split == Train) && files[content] == "" {
			files[content] = name
		}
	}
	prefix := map[Split]string{Train: "train", Test: "t10k"}[split]
	for _, want := range [][2]string{{"images", "idx3"}, {"labels", "idx1"}} {
		if files[want[0]] == "" {
			return "", "", fmt.Errorf("%s has no %s %s; name the folder that holds %s-%[3]s-%[5]s-ubyte, gzipped or not",
				f.Name, split, want[0], prefix, want[1])
		}
	}
	return files["images"], files["labels"], nil
}
