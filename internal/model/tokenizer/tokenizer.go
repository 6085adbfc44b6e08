// Package tokenizer turns text into the ids that Hugging Face's tokenizers library gives,
// for the byte-pair encodings of GPT-2, SmolLM2, Llama, Mistral and Qwen.
//
// A text goes through five stages. Added tokens, such as <|im_end|>, are picked out of it.
// What lies between them is normalised; the added tokens that ask for it are picked out of
// that; the rest is split into words; and the symbols of each word are merged into tokens.
//
// A file that asks for anything else is refused, since near enough would train a model on
// ids that it never meets again. Only its truncation and padding are left to the caller.
package tokenizer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
)

const endToken = "eos_token"

// A Tokenizer may be used from several goroutines at once.
type Tokenizer struct {
	rules
	model           *model
	raw, normalised addedSet // by the form of the text that they are sought in
	added           map[int32]string
	size            int
	end             int32
	prefix          []int32
	config          config
	mergers         *sync.Pool
}

// Load reads a model folder's tokenizer.json, and its tokenizer_config.json and
// special_tokens_map.json if it has them.
func Load(dir string) (t *Tokenizer, err error) {
	c, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	err = ReadFile(filepath.Join(dir, "tokenizer.json"), maxFileBytes, func(r io.Reader) error {
		t, err = parse(r, c)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no tokenizer.json: copy in the model's own, or write one with transformers' AutoTokenizer and save_pretrained", dir)
	}
	return t, err
}

func parse(r io.Reader, c config) (*Tokenizer, error) {
	f, err := decodeFile(r)
	if err != nil {
		return nil, err
	}
	c.added = append(f.Added, c.added...)
	t := &Tokenizer{config: c}
	if t.rules, err = newRules(f); err != nil {
		return nil, err
	}
	if t.model, err = newModel(&f.Model, t.byteLevel); err != nil {
		return nil, err
	}
	if err := checkAdded(c.added); err != nil {
		return nil, err
	}
	t.indexAdded()
	if m := t.model; t.size > len(m.tokens) && len(m.sorted) < len(m.tokens) {
		return nil, errors.New("its vocabulary has gaps in its ids, which leaves those of the added tokens in doubt")
	}
	if t.prefix, err = prefixOf(f.PostProcessor, t.size); err != nil {
		return nil, err
	}
	if name := t.config.named[endToken]; name != "" && t.end == none {
		return nil, fmt.Errorf("it lacks %.40q, which the files beside it name as the %s", name, endToken)
	}
	t.mergers = &sync.Pool{New: func() any { return &merger{model: t.model, cache: map[string][]token{}} }}
	return t, nil
}

// Prefix returns the ids that the model expects before a text, such as Llama's first token.
func (t *Tokenizer) Prefix() []int32 { return slices.Clone(t.prefix) }

// End returns the id of the eos_token, if the tokenizer's files name one.
func (t *Tokenizer) End() (int32, bool) { return t.end, t.end != none }

// IsAdded reports whether a token is one of those that are matched whole, as special tokens are.
func (t *Tokenizer) IsAdded(id int32) bool {
	_, added := t.added[id]
	return added
}

// Named returns the text of the tokens that have a role, under names like bos_token.
func (t *Tokenizer) Named() map[string]string { return maps.Clone(t.config.named) }

// Size returns the highest id plus one.
func (t *Tokenizer) Size() int { return t.size }
