// Package chat turns conversations into ids by a model's chat template, as transformers does,
// and says which of the ids are the assistant's.
package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/internal/model/chat/jinja"
	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

// Finding the replies renders the conversation again for each of them.
const maxMessages = 1024

// renderCost is the heap that is live for each byte of the messages, in the copies that rendering makes.
const renderCost = 16

// A Template may be used from several goroutines at once.
type Template struct {
	tok     *tokenizer.Tokenizer
	program *jinja.Template
	tools   json.RawMessage
}

// At returns the template as it would be if it had been loaded at another time. Some, as Llama 3.2's, write the date.
func (t *Template) At(now time.Time) *Template { return &Template{t.tok, t.program.At(now), t.tools} }

// WithTools returns the template for conversations in which the assistant may call some tools.
func (t *Template) WithTools(tools json.RawMessage) *Template {
	return &Template{t.tok, t.program, tools}
}

// Encode returns the ids of a conversation, and marks those of the assistant's replies.
//
// The replies are what the template's generation tags enclose. If it has none, each runs from the end
// of the prompt for it to the end of its turn, and so includes the token that ends the turn.
// One whose message has a "weight" of 0 is not marked.
//
// A message holds what encoding/json decodes. Since a map has no order, an object's keys are sorted;
// one given as a json.RawMessage keeps its own order, and its numbers are read as Python reads them.
func (t *Template) Encode(messages []map[string]any, afford tokenizer.Afford) (ids []int32, learn []bool, err error) {
	if err := cmp.Or(check(messages), afford("the conversation", renderCost*(textBytes(messages)+textBytes(t.tools)))); err != nil {
		return nil, nil, err
	}
	t = t.forConversation(messages)
	text, replies, err := t.render(messages, false)
	if err == nil && !t.program.MarksReplies() {
		replies, err = t.findReplies(messages, text)
	}
	if err == nil {
		replies, err = weighted(messages, replies)
	}
	if err != nil {
		return nil, nil, err
	}
	ids, ends, err := t.tok.EncodeWithEnds(text, afford)
	if err != nil {
		return nil, nil, err
	}
	// Like transformers, go from the first token of a reply's first character to the first token of its last.
	tokenAt := func(offset int) int {
		at, _ := slices.BinarySearch(ends, int32(offset+1))
		return at
	}
	learn = make([]bool, len(ids))
	for _, reply := range replies {
		for i, last := tokenAt(reply.From), tokenAt(reply.To-1); i <= last && i < len(ids); i++ {
			learn[i] = true
		}
	}
	return ids, learn, nil
}

// Prompt returns the ids of a conversation, followed by those that ask for the assistant's reply.
func (t *Template) Prompt(messages []map[string]any) ([]int32, error) {
	if err := check(messages); err != nil {
		return nil, err
	}
	text, _, err := t.forConversation(messages).render(messages, true)
	if err != nil {
		return nil, err
	}
	return t.tok.Encode(text)
}

// check refuses what a template would write into the text as if it had been said.
func check(messages []map[string]any) error {
	if len(messages) == 0 {
		return errors.New("the conversation has no messages")
	}
	if len(messages) > maxMessages {
		return fmt.Errorf("the conversation has %d messages, and the limit is %d", len(messages), maxMessages)
	}
	for i, m := range messages {
		if _, ok := m["role"].(string); !ok {
			return fmt.Errorf(`message %d needs a string as its "role"`, i+1)
		}
		if _, ok := m["content"].(string); !ok && (m["content"] != nil || !hasCalls(m)) {
			return fmt.Errorf(`message %d needs a string as its "content"`, i+1)
		}
	}
	return nil
}

// forConversation returns the exact template if there is JSON to render. A conversation of plain maps
// must always get the same ids, since stopped runs hold a checksum of them.
func (t *Template) forConversation(messages []map[string]any) *Template {
	if len(t.tools) == 0 && !slices.ContainsFunc(messages, func(m map[string]any) bool {
		_, raw := m["tool_calls"].(json.RawMessage)
		return raw
	}) {
		return t
	}
	return &Template{t.tok, t.program.Exact(), t.tools}
}

func (t *Template) render(messages []map[string]any, prompt bool) (string, []jinja.Span, error) {
	variables := map[string]any{}
	for name, text := range t.tok.Named() {
		variables[name] = text
	}
	maps.Copy(variables, map[string]any{"messages": messages, "add_generation_prompt": prompt, "tools": t.tools, "documents": nil})
	text, replies, err := t.program.Render(variables)
	if err != nil {
		return "", nil, fmt.Errorf("chat template: %w", err)
	}
	return text, replies, nil
}

// textBytes returns the length of all the strings and the JSON in a value.
func textBytes(value any) (n int64) {
	switch value := value.(type) {
	case string:
		return int64(len(value))
	case json.RawMessage:
		return int64(len(value))
	case []map[string]any:
		for _, item := range value {
			n += textBytes(item)
		}
	case []any:
		for _, item := range value {
			n += textBytes(item)
		}
	case map[string]any:
		for key, item := range value {
			n += int64(len(key)) + textBytes(item)
		}
	}
	return n
}

func hasCalls(message map[string]any) bool {
	if calls, ok := message["tool_calls"].(json.RawMessage); ok {
		return len(calls) > 0 && string(bytes.TrimSpace(calls)) != "null"
	}
	return message["tool_calls"] != nil
}

// editFunctions copies a list of tools or of calls, and edits the function of each, which it numbers from 1.
func editFunctions(list any, edit func(n int, function map[string]any)) (json.RawMessage, error) {
	text, err := json.Marshal(list)
	if err != nil {
		return nil, err
	}
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	var items []map[string]any
	if d.Decode(&items) != nil {
		return nil, errors.New("they must be a list of objects")
	}
	for i, item := range items {
		if function, ok := item["function"].(map[string]any); ok {
			item = function
		}
		edit(i+1, item)
	}
	return json.Marshal(items)
}
