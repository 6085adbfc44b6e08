package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/jsonwalk"
)

const (
	maxFileBytes  = 64 << 20
	maxIDs        = 1 << 19
	maxMerges     = 1 << 20
	maxAdded      = 1 << 16
	maxFields     = 256
	maxTokenBytes = 1 << 10
	maxPartBytes  = 1 << 20 // of a component's description
)

// A file is the content of tokenizer.json.
type file struct {
	Added                                            []addedToken
	Normalizer, PreTokenizer, PostProcessor, Decoder *component
	Model                                            modelFile
}

type modelFile struct {
	Type, Unknown, SubwordPrefix, WordSuffix string
	Dropout                                  float64
	FuseUnknown, ByteFallback, IgnoreMerges  bool
	Tokens                                   []string // by id
	Merges                                   []spelledMerge
}

// A spelledMerge makes a token from its first bytes and the rest.
type spelledMerge struct {
	token string
	left  int
}

// decodeFile reads an entry at a time, since the whole text would take more memory than all that is kept of it.
func decodeFile(r io.Reader) (*file, error) {
	f, d := new(file), jsonwalk.NewDecoder(r, maxPartBytes)
	m := &f.Model
	err := d.Fields(maxFields, map[string]any{
		"normalizer": &f.Normalizer, "pre_tokenizer": &f.PreTokenizer, "post_processor": &f.PostProcessor, "decoder": &f.Decoder,
		"added_tokens": func() error {
			return d.Array(maxAdded, func() error {
				f.Added = append(f.Added, addedToken{})
				return d.Decode(&f.Added[len(f.Added)-1])
			})
		},
		"model": func() error {
			return d.Fields(maxFields, map[string]any{
				"unk_token": &m.Unknown, "continuing_subword_prefix": &m.SubwordPrefix, "end_of_word_suffix": &m.WordSuffix,
				"dropout": &m.Dropout, "fuse_unk": &m.FuseUnknown, "byte_fallback": &m.ByteFallback, "ignore_merges": &m.IgnoreMerges,
				"type":   func() error { return m.readType(d) },
				"vocab":  func() error { return d.Entries(maxIDs, func(text string) error { return m.readToken(d, text) }) },
				"merges": func() error { return d.Array(maxMerges, func() error { return m.readMerge(d) }) },
			})
		},
	})
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("it is cut short; fetch it again")
	}
	if err != nil {
		return nil, fmt.Errorf("near byte %d: %w", d.InputOffset(), err)
	}
	return f, d.End()
}

func (m *modelFile) readType(d *jsonwalk.Decoder) error {
	if err := d.Decode(&m.Type); err != nil || m.Type == "BPE" {
		return err
	}
	return fmt.Errorf("%.40q is not supported, only BPE", m.Type)
}

func (m *modelFile) readToken(d *jsonwalk.Decoder, text string) error {
	var id int
	if err := d.Decode(&id); err != nil {
		return err
	}
	if id < 0 || id >= maxIDs || len(text) > maxTokenBytes {
		return fmt.Errorf("%.40q has id %d and %d bytes, and the limits are 0 to %d, and %d", text, id, len(text), maxIDs-1, maxTokenBytes)
	}
	for len(m.Tokens) <= id {
		m.Tokens = append(m.Tokens, "")
	}
	if m.Tokens[id] != "" {
		return fmt.Errorf("%.40q and %.40q both have id %d", m.Tokens[id], text, id)
	}
	m.Tokens[id] = text
	return nil
}

func (m *modelFile) readMerge(d *jsonwalk.Decoder) error {
	var entry json.RawMessage
	if err := d.Decode(&entry); err != nil {
		return err
	}
	var pair []string
	var line string
	if entry[0] == '"' && json.Unmarshal(entry, &line) == nil {
		if strings.HasPrefix(line, "#version") {
			return nil
		}
		pair = strings.SplitN(line, " ", 3)
	} else if err := json.Unmarshal(entry, &pair); err != nil {
		return err
	}
	if len(pair) != 2 {
		return fmt.Errorf("%.40q is not a pair of tokens", strings.Join(pair, " "))
	}
	m.Merges = append(m.Merges, spelledMerge{pair[0] + pair[1], len(pair[0])})
	return nil
}
