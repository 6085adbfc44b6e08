package corpus

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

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
	case []any, json.RawMessage:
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
