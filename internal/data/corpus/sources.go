package corpus

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

type format int

const (
	text         format = iota
	presumedText        // by its name it could be anything
	jsonObjects         // on lines or in an array
	parquetTable
	commaTable
	tabTable
)

var formats = map[string]format{
	".txt": text, ".jsonl": jsonObjects, ".ndjson": jsonObjects, ".json": jsonObjects, ".parquet": parquetTable, ".pq": parquetTable,
	".csv": commaTable, ".psv": commaTable, ".tsv": tabTable,
}

// unread lists the extensions of data that must not pass for prose. Other binary files give themselves away.
var unread = strings.Fields(`.xls .xlsx .ods .arrow .feather .orc .avro .db .sqlite .pkl .npy .npz .bin .pt .safetensors
	.pdf .rtf .doc .docx .odt .epub .ipynb .zip .tar .tgz .7z .rar .zst .zstd .bz2 .xz .lz4 .br
	.png .jpg .jpeg .gif .webp .bmp .tif .tiff .heic .ico .mp3 .wav .mp4`)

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
		return source{}, fmt.Errorf("%s: %s files are not read: move it out of the data, or give it as plain text, JSON Lines, CSV or Parquet", path, extension)
	}
	return source{path, size, format, gzipped}, nil
}
