package corpus

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

type format int

const (
	text         format = iota
	presumedText        // by its name it could be anything
	jsonObjects         // on lines or in an array
	parquetTable
)

var formats = map[string]format{
	".txt": text, ".jsonl": jsonObjects, ".ndjson": jsonObjects, ".json": jsonObjects, ".parquet": parquetTable, ".pq": parquetTable,
}

// unread lists the extensions of data that must not pass for prose. Other binary files give themselves away.
var unread = strings.Fields(`.csv .tsv .psv .xls .xlsx .ods .arrow .feather .orc .avro .db .sqlite .pkl .npy .npz .bin .pt .safetensors
	.pdf .rtf .doc .docx .odt .epub .ipynb .zip .tar .tgz .7z .rar .zst .zstd .bz2 .xz .lz4 .br`)

type source struct {
	path    string
	size    int64
	format  format
	gzipped bool
}

func newSource(path string, size int64) (source, error) {
	name, gzipped := strings.CutSuffix(strings.ToLower(filepath.Base(path)), ".gz")
	extension := filepath.Ext(name)
	format, known := formats[extension]
	if !known {
		format = presumedText
	}
	if gzipped && format == parquetTable {
		return source{}, fmt.Errorf("%s: Parquet is not read through gzip: unpack it, or if only its pages are compressed, drop .gz from its name", path)
	}
	if slices.Contains(unread, extension) {
		return source{}, fmt.Errorf("%s: %s files are not read: give plain text or JSON Lines (either may be gzipped), or Parquet", path, extension)
	}
	return source{path, size, format, gzipped}, nil
}

var (
	// notData matches what comes with a data set from the hub, or from a file manager.
	notData = regexp.MustCompile(`(?i)^(\..*|(readme|licen[cs]e)(\..*)?|dataset_infos?\.json|_SUCCESS|__MACOSX|thumbs\.db|desktop\.ini)$`)
	// split matches the paths by which a data set tells its parts apart.
	split = regexp.MustCompile(`(?:^|[/._-])(train|test|validation|valid)(?:-\d+-of-\d+[^/]*|\.[^/]+|/.+)$`)
)

// list returns the file at path, or those under it.
func list(path string) (sources []source, err error) {
	add := func(path string) error {
		info, err := os.Stat(path) // follows links, of which the hub's cache is made
		if err != nil {
			return err
		}
		s, err := newSource(path, info.Size())
		sources = append(sources, s)
		return err
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		err := add(path)
		return sources, err
	}
	var first []string // the first name in a split, and that split
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch skip := name != "." && notData.MatchString(filepath.Base(name)); {
		case err != nil:
			return fmt.Errorf("%s: %w", path, err)
		case skip && entry.IsDir():
			return fs.SkipDir
		case skip || entry.IsDir():
			return nil
		}
		if match := split.FindStringSubmatch(name); match != nil && first == nil {
			first = []string{name, match[1]}
		} else if match != nil && match[1] != first[1] {
			return fmt.Errorf("%s holds more than one split (%s and %s): name one file, or a folder with one split", path, first[0], name)
		}
		return add(filepath.Join(path, name))
	})
	if err == nil && len(sources) == 0 {
		err = fmt.Errorf("%s holds no data files", path)
	}
	return sources, err
}
