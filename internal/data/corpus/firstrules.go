package corpus

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// firstRow reads a row by [FirstRules].
func (b *builder) firstRow(row map[string]any) error {
	textField := cmp.Or(b.TextField, defaultTextField)
	text, isText := row[textField].(string)
	prompt, isPrompt := row["prompt"].(string)
	completion, isCompletion := row["completion"].(string)
	listed, _ := row["prompt"].([]any)
	replies, _ := row["completion"].([]any)
	messages, _ := row["messages"].([]any)
	switch {
	case b.TextField != "":
	case messages != nil:
		return b.firstConversation(nil, messages)
	case listed != nil && replies != nil:
		return b.firstConversation(listed, replies)
	case isPrompt && isCompletion:
		return b.completion(prompt, completion)
	}
	if !isText {
		return errors.New("the run cannot have begun with this row: resume with the data that it had")
	}
	return b.document(strings.NewReader(text), false)
}

func (b *builder) firstConversation(prompt, rest []any) error {
	var c Conversation
	for i, item := range append(prompt, rest...) {
		message, err := asMessage(item)
		if err != nil {
			return fmt.Errorf("message %d %w", i+1, err)
		}
		if c.Messages = append(c.Messages, message); i < len(prompt) {
			message["weight"] = 0.0
		}
	}
	return b.conversation(c)
}
