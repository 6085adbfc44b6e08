package corpus

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

func stringField(row map[string]any, name string) (string, error) {
	value, present := row[name]
	switch text, ok := value.(string); {
	case ok:
		return text, nil
	case !present:
		return "", fmt.Errorf(`there is no field %q; the row has %s: name its text with --text-field, or leave that flag out and give "prompt" and "completion", or "messages"`, name, names(row))
	case value == nil:
		return "", fmt.Errorf("field %q is null: fill it in, or remove the row", name)
	case name == "prompt" || name == "completion":
		return "", fmt.Errorf(`field %q is %s, but "prompt" and "completion" must both be strings, or both lists of messages`, name, describe(value))
	default:
		return "", fmt.Errorf("field %q is %s, not a string; the row has %s: name its text with --text-field", name, describe(value), names(row))
	}
}

// messagesOf returns a row's messages, or else its prompt's and its completion's, with no weight on the prompt's.
func messagesOf(row map[string]any) ([]map[string]any, error) {
	if !empty(row["tools"]) {
		return nil, errors.New(`field "tools" is not passed to the chat template: describe the tools in a system message, and remove it`)
	}
	if row["messages"] != nil {
		return messagesField(row, "messages")
	}
	prompt, err := messagesField(row, "prompt")
	completion, err2 := messagesField(row, "completion")
	for _, message := range prompt {
		message["weight"] = 0.0
	}
	return append(prompt, completion...), cmp.Or(err, err2)
}

func messagesField(row map[string]any, name string) ([]map[string]any, error) {
	list, ok := row[name].([]any)
	if !ok {
		return nil, fmt.Errorf("field %q is %s, but must be a list of objects with a role and content", name, describe(row[name]))
	}
	messages := make([]map[string]any, len(list))
	for i, item := range list {
		var err error
		if messages[i], err = asMessage(item); err != nil {
			return nil, fmt.Errorf("in %q, message %d %w", name, i+1, err)
		}
	}
	return messages, nil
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

// isUnread reports whether a value stands for one in a Parquet column of another type.
func isUnread(value any) bool {
	_, is := value.(error)
	return is
}

// empty reports whether a list is absent or has no items, even if it is written as JSON in a string.
func empty(value any) bool {
	list, isList := value.([]any)
	return value == nil || value == "" || value == "[]" || isList && len(list) == 0
}

// describe says what a value is.
func describe(value any) string {
	switch value := value.(type) {
	case nil:
		return "null"
	case string:
		return "a string"
	case bool:
		return "a boolean"
	case []any:
		return "a list"
	case map[string]any:
		return "an object"
	case error: // stands for a Parquet column of another type
		return value.Error()
	default:
		return "a number"
	}
}

// names lists an object's fields, in few enough words for an error.
func names(object map[string]any) string {
	const most = 12
	if len(object) == 0 {
		return "no fields"
	}
	var quoted []string
	for _, name := range slices.Sorted(maps.Keys(object))[:min(most, len(object))] {
		quoted = append(quoted, fmt.Sprintf("%.40q", name))
	}
	if len(object) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(object)-most))
	}
	return strings.Join(quoted, ", ")
}
