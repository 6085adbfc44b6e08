package llamacpp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/internal/model/chat"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

// describeText adds the tokenizer that training uses, its chat template, and the tokens that start and stop a text.
func (m *Model) describeText(model *language.Model) error {
	dir := model.TextDir()
	tok, err := tokenizer.LoadAsTransformers(dir)
	if err != nil {
		return err
	}
	prompt, closing, err := m.describeChat(dir, tok)
	if err != nil {
		return err
	}
	d := tok.Describe()
	if err := m.describeVocabulary(d, prompt != nil); err != nil {
		return err
	}
	stops, err := model.StopTokens(tok, closing)
	if err != nil {
		return err
	}
	if err := m.describeStops(stops); err != nil {
		return err
	}
	for role, key := range map[string]string{"bos_token": "bos_token_id", "unk_token": "unknown_token_id", "pad_token": "padding_token_id"} {
		text := tok.Named()[role]
		if id := slices.IndexFunc(d.Tokens, func(t tokenizer.Token) bool { return t.Text == text }); text != "" && id >= 0 && id < m.config.Vocab {
			m.set(key, uint32(id))
		}
	}
	return m.describeStart(d.Tokens, tok.Prefix(), prompt)
}

const templateKey = "tokenizer.chat_template"

// describeChat returns the template's [chat.Template.Frame], or nothing if there is none to be had.
func (m *Model) describeChat(dir string, tok *tokenizer.Tokenizer) (prompt, closing []int32, err error) {
	source, _, err := chat.Source(dir)
	if errors.Is(err, chat.ErrNoTemplate) {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	m.metadata[templateKey] = source
	if m.template, err = chat.Load(dir, tok); err == nil {
		prompt, closing, err = m.template.Frame()
	}
	if err != nil { // Other programs may know more of Jinja.
		m.caveat("The chat template is in the file, but the token that ends its turns is not known (%v).", err)
	}
	return prompt, closing, nil
}

// describeStart has llama.cpp start a text as training did. It does the same for chats as for other texts, so where a
// template leaves the first token out, the template decides.
func (m *Model) describeStart(tokens []tokenizer.Token, prefix, prompt []int32) error {
	if len(prefix) > 1 {
		return lacks("tokenizer that puts %d tokens before a text", len(prefix))
	}
	starts := len(prefix) == 1 && (len(prompt) == 0 || prompt[0] == prefix[0])
	if starts {
		m.start = tokens[prefix[0]].Text
		m.set("bos_token_id", uint32(prefix[0]))
	} else if len(prefix) == 1 {
		m.caveat("The chat template leaves out the token that starts other texts, so llama.cpp will put it before none.")
	}
	m.set("add_bos_token", starts)
	m.set("add_eos_token", false)
	return nil
}

// stopKeys name the tokens at which llama.cpp stops. It reads no list of them. The first is a template's eos_token.
var stopKeys = []string{"eos_token_id", "eot_token_id", "eom_token_id", "fim_pad_token_id", "fim_rep_token_id", "fim_sep_token_id"}

func (m *Model) describeStops(stops []int32) error {
	if len(stops) > len(stopKeys) {
		return fmt.Errorf("the model has %d stop tokens, and llama.cpp takes %d; shorten eos_token_id in its generation_config.json or config.json", len(stops), len(stopKeys))
	}
	for i, id := range stops {
		m.set(stopKeys[i], uint32(id))
	}
	m.set("eos_token_ids", stops)           // for Ollama
	m.set("bos_token_id", uint32(stops[0])) // unless the model has one, since llama.cpp's default is an ordinary token
	return nil
}
