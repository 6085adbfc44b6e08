package corpus

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const defaultTextField = "text"

func (b *builder) textField() string { return cmp.Or(b.TextField, defaultTextField) }

// fields lists all that row may look at.
func (b *builder) fields() []string {
	return []string{b.textField(), "messages", "prompt", "completion"}
}

func (b *builder) row(row map[string]any) error {
	switch {
	case row[b.TextField] != nil && b.TextField != "", b.textField() != defaultTextField:
	case row["messages"] != nil:
		return b.conversation(row["messages"])
	case row["prompt"] != nil && row["completion"] != nil,
		row[defaultTextField] == nil && (row["prompt"] != nil || row["completion"] != nil):
		return b.completion(row)
	}
	text, err := stringField(row, b.textField())
	if err != nil {
		return err
	}
	return b.document(strings.NewReader(text))
}

func (b *builder) document(r io.Reader) error {
	if err := b.out.begin(Documents); err != nil {
		return err
	}
	if err := b.out.extend(b.Tokenizer.Prefix()); err != nil {
		return err
	}
	if err := b.Tokenizer.EncodeStream(r, b.out.extend); err != nil {
		return err
	}
	return b.out.extend([]int32{b.End})
}

// completion tokenises as TRL's SFTTrainer does. Prompt and completion are encoded as one text, since a token may span
// the join, and learning starts where that parts from the prompt encoded alone. An end token is not doubled.
func (b *builder) completion(row map[string]any) error {
	prompt, err := stringField(row, "prompt")
	completion, err2 := stringField(row, "completion")
	if err := cmp.Or(err, err2, b.out.begin(Completions)); err != nil {
		return err
	}
	alone, err := b.Tokenizer.Encode(prompt)
	joined, err2 := b.Tokenizer.Encode(prompt + completion)
	if err := cmp.Or(err, err2); err != nil {
		return err
	}
	shared := 0
	for shared < min(len(alone), len(joined)) && alone[shared] == joined[shared] {
		shared++
	}
	prefix := b.Tokenizer.Prefix()
	ids := slices.Concat(prefix, joined)
	if shared == len(joined) || joined[len(joined)-1] != b.End {
		ids = append(ids, b.End)
	}
	learn := make([]bool, len(ids))
	for i := len(prefix) + shared; i < len(ids); i++ {
		learn[i] = true
	}
	return b.out.example(ids, learn)
}

func (b *builder) conversation(value any) (err error) {
	list, ok := value.([]any)
	if !ok {
		return fmt.Errorf(`field "messages" is %s, but must be a list of objects with a role and content`, describe(value))
	}
	messages := make([]map[string]any, len(list))
	for i, item := range list {
		if messages[i], ok = item.(map[string]any); !ok {
			return fmt.Errorf("message %d is %s, but must be an object with a role and content", i+1, describe(item))
		}
		if _, ok := messages[i]["role"].(string); !ok {
			return fmt.Errorf(`message %d needs a "role" that is a string, and has %s`, i+1, names(messages[i]))
		}
		if messages[i]["content"] == nil && messages[i]["tool_calls"] == nil {
			return fmt.Errorf(`message %d needs a "content" that is not null, and has %s`, i+1, names(messages[i]))
		}
	}
	if err := b.out.begin(Conversations); err != nil {
		return err
	}
	if b.chat == nil {
		if b.Chat == nil {
			return errors.New("rows with messages need a model with a chat template")
		}
		if b.chat, err = b.Chat(); err != nil {
			return err
		}
	}
	ids, learn, err := b.chat.Encode(messages)
	if err != nil {
		return err
	}
	return b.out.example(ids, learn)
}
