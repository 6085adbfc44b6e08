package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/zeroshard/zeroshard/internal/format/jsonwalk"
	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

const (
	formatName    = "zeroshard-checkpoint"
	latestVersion = 2
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("is damaged")
)

// A label is the part of manifest.json that every version has.
type label struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

type envelope struct {
	label
	Checksum uint32          `json:"checksum"` // of the body without white space
	Body     json.RawMessage `json:"body"`
}

func encode(m Manifest) ([]byte, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	body, err := marshal(m, "")
	if err != nil {
		return nil, err
	}
	text, err := marshal(envelope{label{formatName, m.version()}, crc32.Checksum(bytes.TrimSpace(body), castagnoli), body}, "\t")
	if len(text) > maxManifestBytes {
		return nil, fmt.Errorf("the manifest would take more than %d MiB", maxManifestBytes>>20)
	}
	return text, err
}

// marshal leaves <, > and & as they are, and so do the tools that reformat JSON.
func marshal(v any, indent string) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(v)
	return text.Bytes(), err
}

// decode returns an error that follows the file's name. It wraps errDamaged if the text is of a version that is known.
func decode(text []byte) (Manifest, error) {
	var l label
	text, err := io.ReadAll(plaintext.Decode(bytes.NewReader(text)))
	if err == nil {
		err = json.Unmarshal(text, &l)
	}
	switch {
	case err != nil:
		return Manifest{}, fmt.Errorf("is damaged, or is not a zeroshard checkpoint's manifest: %w", err)
	case l.Format != formatName || l.Version < 1:
		return Manifest{}, fmt.Errorf("is not a zeroshard checkpoint's manifest: its format is %.40q, version %d", l.Format, l.Version)
	case l.Version > latestVersion:
		return Manifest{}, fmt.Errorf("has format version %d, and this zeroshard reads up to version %d: upgrade it", l.Version, latestVersion)
	}
	m, err := decodeBody(text)
	if err != nil {
		return Manifest{}, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return m, nil
}

func decodeBody(text []byte) (m Manifest, err error) {
	var e envelope
	if err := json.Unmarshal(text, &e); err != nil {
		return m, err
	}
	var body bytes.Buffer
	if json.Compact(&body, e.Body) != nil || crc32.Checksum(body.Bytes(), castagnoli) != e.Checksum {
		return m, errors.New("its body is not the text that was saved (only white space may change): restore the original")
	}
	// Unmarshalling a long list of empty objects would take forty times its text.
	walker := jsonwalk.NewDecoder(bytes.NewReader(body.Bytes()), int64(body.Len()))
	if err := walker.CheckLengths(maxListed, maxEntries, maxListed, maxListed); err != nil {
		return m, err
	}
	if err := json.Unmarshal(body.Bytes(), &m); err != nil {
		return m, err
	}
	return m, m.check()
}
