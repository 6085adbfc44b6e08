package corpus

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"
)

const defaultTextField = "text"

func (b *builder) textField() string { return cmp.Or(b.TextField, defaultTextField) }

// fields lists all that row may look at.
func (b *builder) fields() []string {
	return []string{b.textField(), "messages", "tools", "prompt", "completion"}
}

func (b *builder) row(row map[string]any) error {
	switch b.kindOf(row) {
	case Conversations:
		return b.conversation(row)
	case Completions:
		return b.completion(row)
	}
	text, err := stringField(row, b.textField())
	if err != nil {
		return err
	}
	return b.document(strings.NewReader(text))
}

// kindOf returns what a row is or, if it is faulty, what it was most likely meant to be. A null is as good as absent.
func (b *builder) kindOf(row map[string]any) Kind {
	text, prompt, completion := row[b.textField()] != nil, row["prompt"] != nil, row["completion"] != nil
	_, listedPrompt := row["prompt"].([]any)
	_, listedCompletion := row["completion"].([]any)
	switch {
	case b.TextField != "":
		return Documents
	case row["messages"] != nil, listedPrompt && listedCompletion:
		return Conversations
	case prompt && completion, !text && (prompt || completion):
		return Completions
	default:
		return Documents
	}
}

func (b *builder) document(r io.Reader) error {
	if err := b.out.begin(Documents); err != nil {
		return err
	}
	if err := b.out.extend(b.Tokenizer.Prefix()); err != nil {
		return err
	}
	if err := b.Tokenizer.EncodeStream(r, b.room.Check, b.out.extend); err != nil {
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
	alone, err := b.head(strings.NewReader(prompt))
	joined, err2 := b.head(io.MultiReader(strings.NewReader(prompt), strings.NewReader(completion)))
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

var errEnough = errors.New("the example is full")

// head returns a text's ids, or enough of them to overfill an example.
func (b *builder) head(text io.Reader) (ids []int32, err error) {
	err = b.Tokenizer.EncodeStream(text, b.room.Check, func(more []int32) error {
		if ids = append(ids, more...); len(ids) > b.Seq {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return ids, nil
	}
	return ids, err
}

func (b *builder) conversation(row map[string]any) error {
	messages, err := messagesOf(row)
	if err != nil {
		return err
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
	ids, learn, err := b.chat.Encode(messages, b.room.Check)
	if err != nil {
		return err
	}
	return b.out.example(ids, learn)
}
