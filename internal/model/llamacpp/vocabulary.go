package llamacpp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

// set takes the last part of the key of one of the tokenizer's settings.
func (m *Model) set(key string, value any) { m.metadata["tokenizer.ggml."+key] = value }

// tokenTypes are llama.cpp's numbers for the kinds of token.
var tokenTypes = map[tokenizer.Kind]int32{tokenizer.Normal: 1, tokenizer.Unknown: 2, tokenizer.Special: 3, tokenizer.Added: 4, tokenizer.Byte: 6}

const unusedType = 5

// describeVocabulary lists a token for each row of the embedding. An added token that has no row is left out.
func (m *Model) describeVocabulary(d tokenizer.Description, chats bool) error {
	size := m.config.Vocab
	if len(d.Tokens) > size && slices.ContainsFunc(d.Tokens[size:], func(t tokenizer.Token) bool { return t.Kind == tokenizer.Normal }) {
		return fmt.Errorf("the tokenizer has %d tokens and the model only %d, so it is another model's", len(d.Tokens), size)
	}
	texts, types := make([]string, size), make([]int32, size)
	var conditional []string
	for id := range size {
		// Llama.cpp ends a token's text at a NUL, and aborts if two are then the same.
		if id >= len(d.Tokens) || d.Tokens[id].Text == "" || strings.Contains(d.Tokens[id].Text, "\x00") {
			texts[id], types[id] = fmt.Sprintf("[PAD%d]", id), unusedType
			continue
		}
		token := d.Tokens[id]
		texts[id], types[id] = token.Text, tokenTypes[token.Kind]
		if token.Conditional {
			conditional = append(conditional, token.Text)
		}
	}
	m.set("tokens", texts)
	m.set("token_type", types)
	if conditional != nil {
		m.caveat("llama.cpp ignores the spaces and words around added tokens, so text beside %.40q may get other ids.", conditional[:min(len(conditional), 5)])
	}
	if d.NFC {
		m.caveat("llama.cpp does not compose accents, so text that is not in Unicode's form NFC gets other ids.")
	}
	if d.ByteLevel {
		return m.describeByteLevel(d)
	}
	return m.describeSentencePiece(d, chats)
}

// A splitting is how a byte-level tokenizer finds words.
type splitting struct {
	pattern                                       tokenizer.Pattern
	digits, singleDigits, wholeWords, prefixSpace bool
}

// preTokenizers are llama.cpp's, each of which it knows by the name of a model that has it.
var preTokenizers = map[splitting]string{
	{pattern: tokenizer.GPT2}:                                   "gpt-2",
	{pattern: tokenizer.GPT2, digits: true, singleDigits: true}: "smollm",
	{pattern: tokenizer.Llama3, wholeWords: true}:               "llama-bpe",
	{pattern: tokenizer.Llama3}:                                 "smaug-bpe",
	{pattern: tokenizer.Qwen2}:                                  "qwen2",
}

func (m *Model) describeByteLevel(d tokenizer.Description) error {
	pre, ok := preTokenizers[splitting{d.Pattern, d.Digits, d.SingleDigits, d.WholeWords, d.PrefixSpace}]
	if !ok || d.Blanks || d.Prepend != tokenizer.ToNone {
		return lacks("byte-level tokenizer with %s", rulesOf(d))
	}
	merges := make([]string, len(d.Merges))
	for i, merge := range d.Merges {
		merges[i] = d.Tokens[merge.Left].Text + " " + d.Tokens[merge.Right].Text
	}
	m.set("model", "gpt2")
	m.set("pre", pre)
	m.set("merges", merges)
	return nil
}

// describeSentencePiece turns merges into scores, since llama.cpp joins the two neighbours that make the best token.
func (m *Model) describeSentencePiece(d tokenizer.Description, chats bool) error {
	if !d.Blanks || !d.ByteFallback || d.SplitAtBlank || d.WholeWords { // With blanks there are no other splits.
		return lacks("SentencePiece tokenizer with %s", rulesOf(d))
	}
	scores := slices.Repeat([]float32{-float32(len(d.Merges))}, m.config.Vocab)
	for rank, merge := range d.Merges {
		if int(merge.Made) < len(scores) {
			scores[merge.Made] = max(scores[merge.Made], -float32(rank))
		}
	}
	m.set("model", "llama")
	m.set("pre", "default")
	m.set("scores", scores)

	// Llama.cpp puts a space before every stretch of text between added tokens, or before none. A chat has many stretches.
	spaced := d.Prepend != tokenizer.ToNone && (d.Prepend != tokenizer.ToFirst || !chats)
	m.set("add_space_prefix", spaced)
	switch {
	case d.Prepend == tokenizer.ToUnspaced:
		m.caveat("llama.cpp puts a space before each stretch of text, even one that has a space already, which then gets other ids.")
	case d.Prepend == tokenizer.ToFirst && spaced:
		m.caveat("llama.cpp puts a space before each stretch of text, so one that starts with a space or follows an added token gets other ids.")
	case d.Prepend == tokenizer.ToFirst:
		m.caveat("llama.cpp will put no space before a text, so that chats keep their ids. Start a prompt that opens with a word with a space.")
	}
	return nil
}

// rulesOf names a tokenizer's rules in the words of tokenizer.json.
func rulesOf(d tokenizer.Description) string {
	var rules []string
	for rule, has := range map[string]bool{
		"the pattern of " + string(d.Pattern): d.Pattern != "",
		"no pattern":                          d.Pattern == "" && d.ByteLevel,
		"Digits":                              d.Digits,
		"add_prefix_space":                    d.PrefixSpace,
		"ignore_merges":                       d.WholeWords,
		"a Metaspace that splits":             d.SplitAtBlank,
		"a normalizer that writes ▁":          d.ByteLevel && (d.Blanks || d.Prepend != tokenizer.ToNone),
		"spaces that do not become ▁":         !d.ByteLevel && !d.Blanks,
		"no byte_fallback":                    !d.ByteLevel && !d.ByteFallback,
	} {
		if has {
			rules = append(rules, rule)
		}
	}
	slices.Sort(rules)
	return strings.Join(rules, " and ")
}
