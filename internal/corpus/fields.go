package corpus

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

func stringField(row map[string]any, name string) (string, error) {
	value, present := row[name]
	if text, ok := value.(string); ok {
		return text, nil
	}
	fault := fmt.Sprintf("there is no field %q", name)
	if present {
		fault = fmt.Sprintf("field %q is %s, not a string", name, describe(value))
	}
	return "", fmt.Errorf(`%s; the row has %s: name its text with --text-field, or give "prompt" and "completion", or "messages"`, fault, names(row))
}

func messagesField(row map[string]any) ([]map[string]any, error) {
	if !slices.Contains([]string{"<nil>", "", "[]"}, fmt.Sprint(row["tools"])) {
		return nil, errors.New(`field "tools" is not passed to the chat template: describe the tools in a system message, and remove it`)
	}
	list, ok := row["messages"].([]any)
	if !ok {
		return nil, fmt.Errorf(`field "messages" is %s, but must be a list of objects with a role and content`, describe(row["messages"]))
	}
	messages := make([]map[string]any, len(list))
	for i, item := range list {
		if messages[i], ok = item.(map[string]any); !ok {
			return nil, fmt.Errorf("message %d is %s, but must be an object with a role and content", i+1, describe(item))
		}
		if _, ok := messages[i]["role"].(string); !ok {
			return nil, fmt.Errorf(`message %d needs a "role" that is a string, and has %s`, i+1, names(messages[i]))
		}
		if messages[i]["content"] == nil && messages[i]["tool_calls"] == nil {
			return nil, fmt.Errorf(`message %d needs a "content" that is not null, and has %s`, i+1, names(messages[i]))
		}
	}
	return messages, nil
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
