package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

// MaxConfigBytes limits each of the files beside tokenizer.json.
const MaxConfigBytes = 4 << 20

// ReadFile hands the text of one of a tokenizer's files to read, and names the file in any error.
func ReadFile(path string, limit int64, read func(io.Reader) error) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s: it is not a regular file", path)
	case info.Size() > limit:
		return fmt.Errorf("%s: it is over the limit of %d KiB", path, limit>>10)
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := read(plaintext.Decode(f)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// readSideFile is ReadFile for one beside tokenizer.json, which a folder need not have.
func readSideFile(dir, name string, read func(io.Reader) error) error {
	if err := ReadFile(filepath.Join(dir, name), MaxConfigBytes, read); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// A config is what the files beside tokenizer.json say.
type config struct {
	Class  string `json:"tokenizer_class"`
	Legacy bool

	named map[string]string
	added []addedToken
}

func readConfig(dir string) (config, error) {
	var main, legacy config
	for _, file := range []struct {
		name string
		into *config
	}{{"tokenizer_config.json", &main}, {"special_tokens_map.json", &legacy}} {
		file.into.named = map[string]string{}
		if err := readSideFile(dir, file.name, file.into.read); err != nil {
			return config{}, err
		}
	}
	// In transformers the older file wins, unless the newer lists the added tokens.
	if len(main.added) > 0 {
		maps.Copy(legacy.named, main.named)
	}
	maps.Copy(main.named, legacy.named)
	return main, nil
}

func (c *config) read(r io.Reader) error {
	text, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	var fields map[string]any
	var list struct {
		Added map[int]addedToken `json:"added_tokens_decoder"`
	}
	for _, into := range []any{&fields, &list, c} {
		if err := json.Unmarshal(text, into); err != nil {
			return fmt.Errorf("it does not hold a tokenizer's settings (%w)", err)
		}
	}
	for name, value := range fields {
		if object, ok := value.(map[string]any); ok {
			value = object["content"]
		}
		if content, ok := value.(string); ok && strings.HasSuffix(name, "_token") {
			c.named[name] = content
		}
	}
	for _, id := range slices.Sorted(maps.Keys(list.Added)) {
		c.added = append(c.added, list.Added[id])
	}
	return nil
}
