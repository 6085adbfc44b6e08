package chat

import (
	"bytes"
	"encoding/json"
	"errors"
)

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
