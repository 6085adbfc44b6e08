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

// row adds a row to the set. text is its JSON, if it had any.
func (b *builder) row(row map[string]any, text []byte) error {
	if b.Rules == FirstRules {
		return b.firstRow(row)
	}
	r := &record{row: row}
	defer b.out.set.survey.add(r)
	l, err := b.layoutOf(r)
	if err != nil {
		return err
	}
	if l.text != "" {
		document, err := r.text(l.text)
		if err != nil {
			return fmt.Errorf("%w; the row has %s: %s", err, names(row), namingAdvice)
		}
		return b.document(strings.NewReader(document), strings.HasSuffix(document, "\n"))
	}
	if err := cmp.Or(r.checkLabel(), verbatim(row, text)); err != nil {
		return err
	}
	if r.unquote(l.prompt) { // A reply alone may be JSON that is meant as text.
		r.unquote(l.completion)
	}
	c, err := b.conversationOf(r, l)
	if err != nil {
		return err
	}
	_, plainPrompt := row[l.prompt].(string)
	completion, plainCompletion := row[l.completion].(string)
	standard := sameName(l.prompt, "prompt") && sameName(l.completion, "completion") &&
		len(c.Messages) == 2 && c.Tools == nil && !slices.ContainsFunc(systemFields, r.mentions)
	switch {
	case !plainPrompt || !plainCompletion:
	case standard: // It is written as the model is to see it.
		return b.completion(row[l.prompt].(string), completion)
	case c.Tools == nil && errors.Is(b.openChat(), ErrNoChat):
		var prompt strings.Builder
		for _, message := range c.Messages[:len(c.Messages)-1] {
			fmt.Fprintln(&prompt, message["content"])
		}
		return b.completion(prompt.String(), completion)
	}
	return b.conversation(c)
}

// document adds one between the first token and the end token, unless it has those, as a rendered conversation does.
// That may have a line end after its end token.
func (b *builder) document(r io.Reader, endsLine bool) error {
	if err := b.out.begin(Documents); err != nil {
		return err
	}
	started, last := false, [2]int32{NoLabel, NoLabel}
	extend := func(ids []int32) error {
		for _, id := range ids[max(0, len(ids)-2):] {
			last = [2]int32{last[1], id}
		}
		if !started && len(ids) > 0 {
			started, ids = true, slices.Concat(b.prefixFor(ids), ids)
		}
		return b.out.extend(ids)
	}
	if err := b.Tokenizer.EncodeStream(r, b.memory.Check, extend); err != nil {
		return err
	}
	if b.Rules != FirstRules && (last[1] == b.End || endsLine && last[0] == b.End) {
		return nil
	}
	if !started {
		return b.out.extend(append(b.Tokenizer.Prefix(), b.End))
	}
	return b.out.extend([]int32{b.End})
}

// prefixFor returns the ids to put before a text's.
func (b *builder) prefixFor(ids []int32) []int32 {
	prefix := b.Tokenizer.Prefix()
	if b.Rules != FirstRules && slices.Equal(ids[:min(len(ids), len(prefix))], prefix) {
		return nil
	}
	return prefix
}

// completion tokenises as TRL's SFTTrainer does. Prompt and completion are encoded as one text, since a token may span
// the join, and learning starts where that parts from the prompt encoded alone. An end token is not doubled.
func (b *builder) completion(prompt, completion string) error {
	if err := b.out.begin(Completions); err != nil {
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
	prefix := b.prefixFor(joined)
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
	err = b.Tokenizer.EncodeStream(text, b.memory.Check, func(more []int32) error {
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

func (b *builder) conversation(c Conversation) error {
	if err := cmp.Or(b.out.begin(Conversations), b.openChat()); err != nil {
		return err
	}
	ids, learn, err := b.chat(c, b.memory.Check)
	if err != nil {
		return err
	}
	return b.out.example(ids, learn)
}

func (b *builder) openChat() error {
	if b.chat == nil && b.noChat == nil {
		b.chat, b.noChat = b.Chat()
	}
	return b.noChat
}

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
