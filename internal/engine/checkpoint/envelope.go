package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	formatName = "zeroshard-checkpoint"
	version    = 1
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
	text, err := marshal(envelope{label{formatName, version}, crc32.Checksum(bytes.TrimSpace(body), castagnoli), body}, "\t")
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

// decode returns an error that follows the file's name. It wraps errDamaged if the text is of this version.
func decode(text []byte) (Manifest, error) {
	var l label
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err == nil {
		err = json.Unmarshal(text, &l)
	}
	switch {
	case err != nil:
		return Manifest{}, fmt.Errorf("is damaged, or is not a zeroshard checkpoint's manifest: %w", err)
	case l.Format != formatName || l.Version < 1:
		return Manifest{}, fmt.Errorf("is not a zeroshard checkpoint's manifest: its format is %.40q, version %d", l.Format, l.Version)
	case l.Version > version:
		return Manifest{}, fmt.Errorf("has format version %d, and this zeroshard reads up to version %d: upgrade it", l.Version, version)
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
	tokens := json.NewDecoder(bytes.NewReader(body.Bytes()))
	if err := checkLengths(tokens, maxListed, maxEntries, maxListed, maxListed); err != nil {
		return m, err
	}
	if err := json.Unmarshal(body.Bytes(), &m); err != nil {
		return m, err
	}
	return m, m.check()
}

// checkLengths passes over a value, which may hold most[0] others, each of which may hold most[1], and so on.
// Unmarshalling a long list of empty objects would take forty times its text.
func checkLengths(tokens *json.Decoder, most ...int) error {
	token, err := tokens.Token()
	if _, opens := token.(json.Delim); !opens {
		return err
	}
	if len(most) == 0 {
		return errors.New("it is nested too deeply")
	}
	for n := 0; tokens.More(); n++ {
		if n == most[0] {
			return fmt.Errorf("a list or an object in it has more than %d entries", n)
		}
		if token == json.Delim('{') {
			_, _ = tokens.Token() // a key, since the text is valid
		}
		if err := checkLengths(tokens, most[1:]...); err != nil {
			return err
		}
	}
	_, err = tokens.Token()
	return err
}
