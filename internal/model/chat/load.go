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

// Load compiles a model folder's [Source].
func Load(dir string, tok *tokenizer.Tokenizer) (*Template, error) {
	source, path, err := Source(dir)
	if err != nil {
		return nil, err
	}
	program, err := jinja.Compile(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Template{tok: tok.WithClassRules(), program: program}, nil
}

// Source reads a model folder's chat_template.jinja, or else the chat_template in its tokenizer_config.json, and says which.
func Source(dir string) (source, path string, err error) {
	for _, file := range []struct {
		name   string
		source func([]byte) (string, error)
	}{
		{"chat_template.jinja", func(text []byte) (string, error) { return string(text), nil }},
		{"tokenizer_config.json", sourceInConfig},
	} {
		path = filepath.Join(dir, file.name)
		err = tokenizer.ReadFile(path, tokenizer.MaxConfigBytes, func(r io.Reader) error {
			text, err := io.ReadAll(r)
			if err == nil {
				source, err = file.source(text)
			}
			return err
		})
		if source != "" || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return source, path, err
		}
	}
	return "", "", fmt.Errorf("the model in %s has %w; use an instruction-tuned one, or add a chat_template.jinja", dir, ErrNoTemplate)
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
