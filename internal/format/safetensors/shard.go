package safetensors

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
)

// Files are some that are yet to be written, by name.
type Files map[string]func(io.Writer) error

// Shard returns the files in which [OpenFolder] finds some tensors. That is one if their values fit in limit bytes, and
// otherwise an index and as many as it takes, named as transformers names them. A larger tensor has a file to itself.
func Shard(stem string, tensors []Tensor, limit int64) Files {
	var shards [][]Tensor
	var room, total int64
	for _, t := range tensors {
		if shards == nil || t.Bytes() > room {
			shards, room = append(shards, nil), limit
		}
		shards[len(shards)-1] = append(shards[len(shards)-1], t)
		room, total = room-t.Bytes(), total+t.Bytes()
	}
	if len(shards) <= 1 {
		return Files{stem + Suffix: func(w io.Writer) error { return Write(w, tensors) }}
	}
	files, x := Files{}, index{}
	for i, shard := range shards {
		name := fmt.Sprintf("%s-%05d-of-%05d%s", stem, i+1, len(shards), Suffix)
		files[name] = func(w io.Writer) error { return Write(w, shard) }
		for _, t := range shard {
			x[t.Name] = name
		}
	}
	files[stem+IndexSuffix] = func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(map[string]any{"metadata": map[string]int64{"total_size": total}, "weight_map": x})
	}
	return files
}

var shardNumber = regexp.MustCompile(`-\d{5}-of-\d{5}`)

// OfStem reports whether [Shard] may give a file that name.
func OfStem(stem, name string) bool {
	return name == stem+IndexSuffix || shardNumber.ReplaceAllString(name, "") == stem+Suffix
}
