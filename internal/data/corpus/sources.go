package corpus

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// unread lists the extensions of data that must not pass for prose. Other binary files give themselves away.
var unread = strings.Fields(`.xls .xlsx .ods .arrow .feather .orc .avro .db .sqlite .pkl .npy .npz .bin .pt .safetensors
	.pdf .rtf .doc .docx .odt .epub .ipynb .zip .tar .tgz .7z .rar .zst .zstd .bz2 .xz .lz4 .br
	.png .jpg .jpeg .gif .webp .bmp .tif .tiff .heic .ico .mp3 .wav .mp4`)

// A source is a file of data.
type source struct {
	path      string
	size      int64
	extension string // in lower case, and before any .gz
	gzipped   bool
}

func (s source) isParquet() bool { return s.extension == ".parquet" || s.extension == ".pq" }

func newSource(path string, size int64) (source, error) {
	name, gzipped := strings.CutSuffix(strings.ToLower(filepath.Base(path)), ".gz")
	s := source{path, size, filepath.Ext(name), gzipped}
	switch {
	case gzipped && s.isParquet():
		return s, fmt.Errorf("%s: Parquet is not read through gzip: unpack it, or if only its pages are compressed, drop .gz from its name", path)
	case slices.Contains(unread, s.extension):
		return s, fmt.Errorf("%s: %s files are not read: move it out of the data, or give it as plain text, JSON Lines, CSV or Parquet", path, s.extension)
	}
	return s, nil
}

// list returns the file at path, or those under it.
func list(path string) ([]source, error) {
	sources, err := walk(path, nil)
	if err != nil {
		return nil, err
	}
	if len(sources) == 0 {
		return nil, fmt.Errorf("%s holds no data files", path)
	}
	return sources, oneSplit(path, sources)
}

// notData matches what comes with a data set from the hub, or from a file manager.
var notData = regexp.MustCompile(`(?i)^(\..*|(readme|licen[cs]e)(\..*)?|dataset_infos?\.json|_SUCCESS|__MACOSX|thumbs\.db|desktop\.ini)$`)

// walk follows links, of which the hub's cache is made, but not back into the folders above.
func walk(path string, above []fs.FileInfo) (sources []source, err error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no file or folder %s to read data from: check the path, and where it leads if it is a link", path)
	case err != nil:
		return nil, err
	case !info.IsDir():
		s, err := newSource(path, info.Size())
		return []source{s}, err
	case slices.ContainsFunc(above, func(folder fs.FileInfo) bool { return os.SameFile(folder, info) }):
		return nil, fmt.Errorf("%s leads back to a folder that holds it: remove the link", path)
	}
	entries, err := os.ReadDir(path)
	if err != nil || len(above) > 0 && holdsModel(entries) {
		return nil, err
	}
	for _, entry := range entries {
		if notData.MatchString(entry.Name()) {
			continue
		}
		more, err := walk(filepath.Join(path, entry.Name()), append(above, info))
		if err != nil {
			return nil, err
		}
		sources = append(sources, more...)
	}
	return sources, nil
}

// holdsModel reports whether a folder is a model's, or has the results of a run.
func holdsModel(entries []fs.DirEntry) bool {
	has := func(names ...string) bool {
		return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
			return slices.Contains(names, entry.Name()) || slices.Contains(names, filepath.Ext(entry.Name()))
		})
	}
	return has("config.json", "adapter_config.json") && has("metrics.jsonl", ".safetensors")
}

// splitName matches a name with a split's word in it: what comes before, the word, and the next word if any.
var splitName = regexp.MustCompile(`^(|.*?[^a-z])(train|test|val|dev|eval)(?:ing|id|idation)?(?:[_ -]+([a-z]+)|[^a-z]|$)`)

// oneSplit refuses files or folders whose names differ in a split's word, and otherwise only in how they end.
func oneSplit(root string, sources []source) error {
	type sighting struct{ split, name string }
	seen := map[[2]string]sighting{} // by the words around the split's
	for _, s := range sources {
		name, err := filepath.Rel(root, s.path)
		if err != nil {
			return err
		}
		for part := range strings.SplitSeq(strings.ToLower(name), string(filepath.Separator)) {
			match := splitName.FindStringSubmatch(part)
			if match == nil {
				continue
			}
			around, this := [2]string{match[1], match[3]}, sighting{match[2], name}
			if seen[around] = cmp.Or(seen[around], this); seen[around].split != this.split {
				return fmt.Errorf("%s holds more than one split (%s and %s): name one file, or a folder with one split", root, seen[around].name, name)
			}
			break
		}
	}
	return nil
}
