package corpus

import (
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
