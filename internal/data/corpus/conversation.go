package corpus

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/data/corpus/rows"
)

// A Conversation is what a chat template is given.
type Conversation struct {
	Messages []map[string]any
	Tools    json.RawMessage // nil if there are none
}

var mentionsTools = regexp.MustCompile(`(?i)"tool(s|_calls)"`)

var opensMessages = regexp.MustCompile(`^\[\s*\{\s*"(role|content)"\s*:`)

// unquote turns a field into a list if it is a string of messages in JSON, and reports whether it was.
func (r *record) unquote(name string) bool {
	text, _ := r.row[name].(string)
	quoted := opensMessages.MatchString(text) && json.Valid([]byte(text))
	if quoted {
		r.row[name] = json.RawMessage(text)
	}
	return quoted
}

// roles maps the names that data sets have for speakers to those of chat templates.
var roles = map[string]string{
	"system": "system", "developer": "developer", "user": "user", "human": "user",
	"assistant": "assistant", "gpt": "assistant", "model": "assistant", "bot": "assistant",
	"tool": "tool", "observation": "tool", "function": "tool", "ipython": "tool", "function_call": "assistant",
}

func say(role, content string) map[string]any {
	return map[string]any{"role": role, "content": content}
}

// conversationOf makes a row a conversation, with any system message and tools that it has beside its layout's fields.
func (b *builder) conversationOf(r *record, l layout) (c Conversation, err error) {
	if l.messages != "" {
		c.Messages, err = b.messages(r.take(l.messages))
	} else {
		c.Messages, err = b.exchange(r, l)
	}
	if err != nil {
		return c, err
	}
	if r.isPreference() && (len(c.Messages) == 0 || c.Messages[len(c.Messages)-1]["role"] != "assistant") {
		return c, errPreference
	}
	system, err := r.text(systemFields...)
	switch {
	case err != nil:
		return c, err
	case system == "":
	case len(c.Messages) == 0 || c.Messages[0]["role"] != "system":
		c.Messages = slices.Insert(c.Messages, 0, say("system", system))
	case c.Messages[0]["content"] != system:
		return c, errors.New(`the row has one system message in its "system" field, and another among its messages: remove one`)
	}
	if name, tools := r.take("tools"); !empty(tools) {
		c.Tools, err = b.asJSON(name, tools)
	}
	return c, err
}

// exchange returns the messages of a prompt and its completion. Only the completion's are learnt.
func (b *builder) exchange(r *record, l layout) ([]map[string]any, error) {
	prompt, err1 := b.turn(r, l.prompt, "user")
	completion, err2 := b.turn(r, l.completion, "assistant")
	earlier, err3 := history(r)
	if err := cmp.Or(err1, err2, err3); err != nil {
		return nil, err
	}
	if text, ok := r.row[l.prompt].(string); ok {
		context, err := r.text(l.context)
		if err != nil {
			return nil, err
		}
		if context != "" {
			prompt[0]["content"] = text + "\n\n" + context
		}
	}
	for _, message := range prompt {
		message["weight"] = 0.0
	}
	return slices.Concat(earlier, prompt, completion), nil
}

// turn returns the messages in a prompt's or a completion's field. A string is one message, of the given role.
func (b *builder) turn(r *record, name, role string) ([]map[string]any, error) {
	switch _, value := r.take(name); value := value.(type) {
	case string:
		return []map[string]any{say(role, value)}, nil
	case []any, json.RawMessage:
		return b.messages(name, value)
	default:
		return nil, fmt.Errorf("field %q is %s, but must be a string, or a list of messages", name, describe(value))
	}
}

// history returns the turns before an instruction, which Alpaca's layout has as pairs of strings.
func history(r *record) (messages []map[string]any, err error) {
	if prose, ok := r.row[r.find("history")].(string); ok && !strings.HasPrefix(prose, "[") { // The field means something else.
		return nil, nil
	}
	name, value := r.take("history")
	if empty(value) {
		return nil, nil
	}
	var pairs [][]string
	text, err := json.Marshal(value)
	if written, ok := value.(string); ok {
		text = []byte(written)
	}
	if err != nil || json.Unmarshal(text, &pairs) != nil || slices.ContainsFunc(pairs, func(pair []string) bool { return len(pair) != 2 }) {
		return nil, fmt.Errorf("field %q must be a list of pairs of strings, in JSON", name)
	}
	for _, pair := range pairs {
		messages = append(messages, say("user", pair[0]), say("assistant", pair[1]))
	}
	return messages, nil
}

// asJSON returns a list that is in JSON, or in a string of that.
func (b *builder) asJSON(name string, value any) (json.RawMessage, error) {
	text, _ := value.(json.RawMessage)
	if written, ok := value.(string); ok {
		text = []byte(written)
		if err := b.memory.Check("the row", rows.JSONCost(text)); err != nil {
			return nil, err
		}
	}
	if _, fromParquet := value.([]any); fromParquet {
		return nil, fmt.Errorf("field %q is read from Parquet only as a string of JSON: write it so, or write the data as JSON Lines", name)
	}
	if !bytes.HasPrefix(bytes.TrimSpace(text), []byte("[")) || !json.Valid(text) {
		return nil, fmt.Errorf("field %q is %s, but must be a list, in JSON or in a string of it", name, describe(value))
	}
	return text, nil
}

// messages returns those in a field, in the form that chat templates take.
func (b *builder) messages(name string, value any) ([]map[string]any, error) {
	list, decoded := value.([]any)
	if !decoded {
		text, err := b.asJSON(name, value)
		var items []json.RawMessage
		if err := cmp.Or(err, json.Unmarshal(text, &items)); err != nil {
			return nil, err
		}
		for _, item := range items {
			list = append(list, item)
		}
	}
	messages := make([]map[string]any, len(list))
	for i, item := range list {
		item, err := b.decodeMessage(item)
		if err == nil {
			messages[i], err = usualMessage(item)
		}
		if err != nil {
			return nil, fmt.Errorf("in %q, message %d %w", name, i+1, err)
		}
	}
	return messages, nil
}

// decodeMessage decodes one that is still JSON, but for its tool calls.
func (b *builder) decodeMessage(item any) (any, error) {
	if wrapper, ok := item.(map[string]any); ok && len(wrapper) == 1 { // as an item of Parquet's list of strings is
		for _, member := range wrapper {
			if text, ok := member.(string); ok && strings.HasPrefix(text, "{") {
				item = text
			}
		}
	}
	text, raw := item.(json.RawMessage)
	if written, ok := item.(string); ok {
		text, raw = []byte(written), true
		if err := b.memory.Check("of the row", rows.JSONCost(text)); err != nil {
			return nil, err
		}
	}
	if !raw {
		return item, nil
	}
	var decoded any
	if err := json.Unmarshal(text, &decoded); err != nil {
		return nil, fmt.Errorf("is not an object in JSON: %w", err)
	}
	if written, ok := decoded.(string); ok {
		return b.decodeMessage(written)
	}
	if message, ok := decoded.(map[string]any); ok && !empty(withUsualKeys(message)["tool_calls"]) {
		var calls struct {
			Calls json.RawMessage `json:"tool_calls"`
		}
		_ = json.Unmarshal(text, &calls) // It has been decoded once.
		message["tool_calls"] = calls.Calls
	}
	return decoded, nil
}

// keys maps those that data sets have in a message, ShareGPT's and axolotl's among them, to the usual ones.
var keys = map[string]string{
	"role": "role", "from": "role", "content": "content", "value": "content", "weight": "weight",
	"train": "train", "training": "train", "tool_calls": "tool_calls", "function_call": "function_call",
}

func withUsualKeys(message map[string]any) map[string]any {
	for _, theirs := range slices.Sorted(maps.Keys(message)) {
		if ours := keys[strings.ToLower(theirs)]; ours != "" && message[theirs] != nil && message[ours] == nil {
			message[ours] = message[theirs]
			delete(message, theirs)
		}
	}
	return message
}

// usualMessage gives a message the usual keys, role and content.
func usualMessage(item any) (map[string]any, error) {
	message, ok := item.(map[string]any)
	if !ok {
		return asMessage(item)
	}
	if message = withUsualKeys(message); !empty(message["function_call"]) {
		return nil, errors.New(`has a "function_call", which templates do not know: write it as "tool_calls"`)
	}
	if message["train"] == false {
		message["weight"] = 0.0
	}
	if parts, ok := message["content"].([]any); ok {
		var err error
		if message["content"], err = joinParts(parts); err != nil {
			return nil, err
		}
	}
	if given, ok := message["role"].(string); ok {
		role := strings.ToLower(given)
		if message["role"] = roles[role]; roles[role] == "" {
			return nil, fmt.Errorf("has the role %.40q, so it is not clear whether to learn it: make it system, user, assistant or tool", given)
		}
		if call, _ := message["content"].(string); role == "function_call" {
			if !strings.HasPrefix(call, "{") || !json.Valid([]byte(call)) {
				return nil, errors.New(`is a function_call, and must be an object in JSON with its "name" and "arguments"`)
			}
			message["content"], message["tool_calls"] = "", json.RawMessage(`[{"type": "function", "function": `+call+`}]`)
		}
	}
	return asMessage(message)
}

// asMessage checks a message, and leaves it the same whichever format it came from.
func asMessage(item any) (map[string]any, error) {
	message, ok := item.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("is %s, but must be an object with a role and content", describe(item))
	}
	if isUnread(message["weight"]) {
		return nil, errors.New(`has a "weight", which is read only from JSON: write the data as JSON Lines`)
	}
	maps.DeleteFunc(message, func(key string, value any) bool { return isUnread(value) || key == "tool_calls" && empty(value) })
	if _, ok := message["role"].(string); !ok {
		return nil, fmt.Errorf(`needs a "role" that is a string, and has %s`, names(message))
	}
	if message["content"] == nil && message["tool_calls"] == nil {
		return nil, fmt.Errorf(`needs a "content" that is a string, and has %s`, names(message))
	}
	return message, nil
}

func joinParts(parts []any) (string, error) {
	var joined strings.Builder
	for i, part := range parts {
		fields, _ := part.(map[string]any)
		text, ok := fields["text"].(string)
		if !ok {
			return "", fmt.Errorf(`has a part, number %d, with no "text": only text can be learnt`, i+1)
		}
		joined.WriteString(text)
	}
	return joined.String(), nil
}
