package corpus

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A record is a row whose fields are found in any letter case. It notes which have been used.
type record struct {
	row  map[string]any
	used []string
}

// find returns the row's own name for a field that is not null, or "". Of several, that is the first in order.
func (r *record) find(name string) (found string) {
	if name == "" || r.row[name] != nil {
		return name
	}
	for own, value := range r.row {
		if value != nil && sameName(own, name) && (found == "" || own < found) {
			found = own
		}
	}
	return found
}

func sameName(own, name string) bool { return strings.EqualFold(strings.TrimSpace(own), name) }

// among returns the row's own names for those of some fields that it has.
func (r *record) among(names []string) (found []string) {
	for _, name := range names {
		if own := r.find(name); own != "" {
			found = append(found, own)
		}
	}
	return found
}

// take returns the value of the first of some fields that has one, and has not been used.
func (r *record) take(names ...string) (own string, value any) {
	for _, own := range r.among(names) {
		if !slices.Contains(r.used, own) {
			r.used = append(r.used, own)
			return own, r.row[own]
		}
	}
	return "", nil
}

// text is take for a string.
func (r *record) text(names ...string) (string, error) {
	own, value := r.take(names...)
	text, ok := value.(string)
	if !ok && value != nil {
		return "", fmt.Errorf("field %q is %s, but must be a string", own, describe(value))
	}
	return text, nil
}

// mentions reports whether the row has a field, even a null one.
func (r *record) mentions(name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(r.row)), func(own string) bool { return sameName(own, name) })
}

func (r *record) lacks(name string) error {
	if r.mentions(strings.TrimSpace(name)) {
		return fmt.Errorf("field %q is null or empty: fill it in, or remove the row", name)
	}
	return fmt.Errorf("there is no field %q; the row has %s", name, names(r.row))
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
