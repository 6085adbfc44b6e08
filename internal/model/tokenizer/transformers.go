package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// LoadAsTransformers returns the tokenizer that transformers 5 makes of a folder. It has [Tokenizer.WithClassRules], the
// tokens that only the files beside tokenizer.json mention, and their add_prefix_space.
func LoadAsTransformers(dir string) (*Tokenizer, error) {
	t, err := Load(dir)
	if err != nil {
		return nil, err
	}
	t = t.WithClassRules()
	var main, legacy settings
	var numbered map[string]int
	if err := readJSON(dir, "tokenizer_config.json", &main); err != nil {
		return nil, err
	}
	if main.Listed == nil { // The list supersedes the older files.
		if err := cmp.Or(readJSON(dir, "special_tokens_map.json", &legacy), readJSON(dir, "added_tokens.json", &numbered)); err != nil {
			return nil, err
		}
	}
	special := t.config.special(main, legacy)
	for _, text := range slices.SortedFunc(maps.Keys(numbered), func(a, b string) int { return cmp.Or(cmp.Compare(numbered[a], numbered[b]), cmp.Compare(a, b)) }) {
		isSpecial := slices.ContainsFunc(special, func(a addedToken) bool { return a.Content == text })
		t.config.added = append(t.config.added, addedToken{Content: text, Normalized: !isSpecial})
	}
	t.config.added = append(t.config.added, special...)
	if err := cmp.Or(checkAdded(t.config.added), t.setPrefixSpace(main.PrefixSpace)); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	t.indexAdded()
	return t, nil
}

// WithClassRules returns the tokenizer with the rules that two of transformers' classes put in place of the file's:
// SmolLM2's drops Digits, and Llama 2's uses Metaspace for Prepend.
func (t *Tokenizer) WithClassRules() *Tokenizer {
	other := *t
	switch class := t.config.class(); {
	case class == "GPT2":
		other.digits = false
	case class == "Llama" && t.prepend:
		other.rules = rules{metaspace: t.config.scheme(), strip: t.strip}
		other.indexAdded()
	}
	return &other
}

// setPrefixSpace takes add_prefix_space, which is nil if it was not set, as the tokenizer's class does.
func (t *Tokenizer) setPrefixSpace(set *bool) error {
	wanted := set != nil && *set
	switch class := t.config.class(); {
	case class == "GPT2" || class == "GPTNeoX":
		t.prefixSpace = wanted
	case class == "Qwen2" && wanted:
		return errors.New("add_prefix_space in tokenizer_config.json is not supported with Qwen2Tokenizer")
	case class == "Llama" && t.metaspace != "" && set != nil:
		if t.metaspace, t.strip = never, wanted; wanted {
			t.metaspace = t.config.scheme()
		}
	}
	return nil
}

func (c config) class() string {
	return strings.TrimSuffix(strings.TrimSuffix(c.Class, "Fast"), "Tokenizer")
}

// scheme says when Llama's class puts a blank before a stretch of text.
func (c config) scheme() string {
	if c.Legacy {
		return always
	}
	return first
}

// special returns the special tokens in the order in which transformers adds those that it lacks.
func (c config) special(main, legacy settings) (tokens []addedToken) {
	roles := []string{"bos_token", endToken, "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}
	for _, name := range append(roles, slices.Sorted(maps.Keys(c.named))...) {
		tokens = append(tokens, addedToken{Content: c.named[name]})
	}
	extra := slices.Concat(cmp.Or(main.Extra, main.Additional).all(), legacy.Extra.all())
	if len(extra) == 0 {
		extra = legacy.Additional.all()
	}
	tokens = append(tokens, extra...)
	for i := range tokens {
		tokens[i].Special = true
	}
	return tokens
}

// settings are those of tokenizer_config.json and special_tokens_map.json that tokenizers itself never sees.
type settings struct {
	Listed      json.RawMessage `json:"added_tokens_decoder"`
	Extra       *tokenList      `json:"extra_special_tokens"`
	Additional  *tokenList      `json:"additional_special_tokens"` // its older name
	PrefixSpace *bool           `json:"add_prefix_space"`
}

// A tokenList is an array of tokens, or an object that gives each a name. A token is its text, or an object.
type tokenList []addedToken

func (l *tokenList) all() []addedToken {
	if l == nil {
		return nil
	}
	return *l
}

func (l *tokenList) UnmarshalJSON(text []byte) error {
	var items []json.RawMessage
	var named map[string]json.RawMessage
	if json.Unmarshal(text, &named) == nil {
		for _, name := range slices.Sorted(maps.Keys(named)) {
			items = append(items, named[name])
		}
	} else if err := json.Unmarshal(text, &items); err != nil {
		return err
	}
	for _, item := range items {
		var token addedToken
		if json.Unmarshal(item, &token.Content) != nil {
			if err := json.Unmarshal(item, &token); err != nil {
				return err
			}
		}
		*l = append(*l, token)
	}
	return nil
}

func readJSON(dir, name string, into any) error {
	return readSideFile(dir, name, func(r io.Reader) error { return json.NewDecoder(r).Decode(into) })
}
