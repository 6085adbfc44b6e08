package pretrained

import (
	"slices"
	"sync"

	"github.com/zeroshard/zeroshard/internal/model/chat"
	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

// A Tokenizer gives the ids that transformers does. Several goroutines may use it at once.
type Tokenizer struct {
	tokenizer *tokenizer.Tokenizer
	template  func() (*chat.Template, error)
}

// Tokenizer reads the model's tokenizer.json.
func (m *LanguageModel) Tokenizer() (*Tokenizer, error) {
	dir := m.model.TextDir()
	t, err := tokenizer.LoadAsTransformers(dir)
	if err != nil {
		return nil, err
	}
	return &Tokenizer{t, sync.OnceValues(func() (*chat.Template, error) { return chat.Load(dir, t) })}, nil
}

// Encode returns the tokens of a text, after any that the model expects at the start.
func (t *Tokenizer) Encode(text string) ([]int32, error) {
	tokens, err := t.tokenizer.Encode(text)
	return slices.Concat(t.tokenizer.Prefix(), tokens), err
}

// Decode returns the text of some tokens.
func (t *Tokenizer) Decode(tokens []int32) string { return t.tokenizer.Decode(tokens) }

// End returns the token that ends a text, if there is one.
func (t *Tokenizer) End() (token int32, ok bool) { return t.tokenizer.End() }

// A Message is one turn of a chat, as encoding/json decodes it: {"role": "user", "content": "Hello"}.
type Message = map[string]any

// Chat encodes a conversation by the model's chat template, and marks the tokens of the assistant's replies, for [Batch.Add].
// It refuses one of which the template would leave a part out.
func (t *Tokenizer) Chat(messages []Message) (tokens []int32, learn []bool, err error) {
	template, err := t.template()
	if err == nil {
		err = template.Dropped(messages)
	}
	if err != nil {
		return nil, nil, err
	}
	return template.Encode(messages, tokenizer.Unlimited)
}

// Prompt returns the tokens of a conversation, followed by those that ask for the assistant's reply.
func (t *Tokenizer) Prompt(messages []Message) ([]int32, error) {
	template, err := t.template()
	if err != nil {
		return nil, err
	}
	return template.Prompt(messages)
}
