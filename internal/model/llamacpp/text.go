package llamacpp

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/zeroshard/zeroshard/internal/model/chat"
	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

// describeText adds the tokenizer that training uses, its chat template, and the tokens that start and stop a text.
func (m *Model) describeText(dir, generationConfig string) error {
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
	listed, err := generationStops(generationConfig)
	if err != nil {
		return err
	}
	var stops []int32
	if end, ok := tok.End(); ok {
		stops = append(stops, end)
	}
	if len(closing) > 0 && slices.Contains([]tokenizer.Kind{tokenizer.Added, tokenizer.Special}, d.Tokens[closing[0]].Kind) {
		stops = append(stops, closing[0])
	}
	if err := m.describeStops(slices.Concat(stops, m.config.EndTokens, listed)); err != nil {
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

func (m *Model) describeStops(ids []int32) error {
	var stops []int32
	for _, id := range ids {
		if id >= 0 && int(id) < m.config.Vocab && !slices.Contains(stops, id) {
			stops = append(stops, id)
		}
	}
	switch {
	case len(stops) == 0:
		return errors.New("the model has no end token; set eos_token in its tokenizer_config.json, or eos_token_id in its config.json")
	case len(stops) > len(stopKeys):
		return fmt.Errorf("the model has %d stop tokens, and llama.cpp takes %d; shorten eos_token_id in its generation_config.json or config.json", len(stops), len(stopKeys))
	}
	for i, id := range stops {
		m.set(stopKeys[i], uint32(id))
	}
	m.set("eos_token_ids", stops)           // for Ollama
	m.set("bos_token_id", uint32(stops[0])) // unless the model has one, since llama.cpp's default is an ordinary token
	return nil
}

// generationStops returns the eos_token_id of a generation_config.json, if there is one.
func generationStops(path string) (ids []int32, err error) {
	if path == "" {
		return nil, nil
	}
	err = tokenizer.ReadFile(path, tokenizer.MaxConfigBytes, func(r io.Reader) error {
		var config struct {
			End json.RawMessage `json:"eos_token_id"`
		}
		if err := json.NewDecoder(r).Decode(&config); err != nil {
			return fmt.Errorf("it is not a JSON object (%w)", err)
		}
		if config.End == nil || json.Unmarshal(config.End, &ids) == nil {
			return nil
		}
		if ids = make([]int32, 1); json.Unmarshal(config.End, &ids[0]) != nil {
			return errors.New("its eos_token_id must be a token id or a list of them")
		}
		return nil
	})
	return ids, err
}
