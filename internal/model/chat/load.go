package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/model/chat/jinja"
	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

// ErrNoTemplate is in the error of loading a model that has none.
var ErrNoTemplate = errors.New("no chat template")

// Load reads a model folder's chat_template.jinja, or else the chat_template in its tokenizer_config.json.
func Load(dir string, tok *tokenizer.Tokenizer) (*Template, error) {
	t := &Template{tok: tok.WithClassRules()}
	for _, file := range []struct {
		name   string
		source func([]byte) (string, error)
	}{
		{"chat_template.jinja", func(text []byte) (string, error) { return string(text), nil }},
		{"tokenizer_config.json", sourceInConfig},
	} {
		err := tokenizer.ReadFile(filepath.Join(dir, file.name), tokenizer.MaxConfigBytes, func(r io.Reader) error {
			text, err := io.ReadAll(r)
			if err != nil {
				return err
			}
			source, err := file.source(text)
			if err != nil || source == "" {
				return err
			}
			t.program, err = jinja.Compile(source)
			return err
		})
		if t.program != nil {
			return t, nil
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("the model in %s has %w; use an instruction-tuned one, or add a chat_template.jinja", dir, ErrNoTemplate)
}

func sourceInConfig(text []byte) (source string, err error) {
	var config struct {
		Template json.RawMessage `json:"chat_template"`
	}
	if err := json.Unmarshal(text, &config); err != nil || config.Template == nil {
		return "", err
	}
	if json.Unmarshal(config.Template, &source) == nil {
		return source, nil
	}
	var list []struct{ Name, Template string }
	if json.Unmarshal(config.Template, &list) != nil {
		return "", errors.New("its chat_template is neither a string nor a list of named templates")
	}
	for _, each := range list {
		if each.Name == "default" {
			return each.Template, nil
		}
	}
	return "", errors.New(`none of its chat templates is named "default"; save the one to use as chat_template.jinja`)
}
