package jinja

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	engine "github.com/ardanlabs/jinja"
)

// valueOf converts what encoding/json decodes into what Python's json would.
func valueOf(v any, depth int) (_ value, err error) {
	if depth > maxDepth {
		return value{}, errTooDeep
	}
	switch v := v.(type) {
	case string:
		if !utf8.ValidString(v) {
			return value{}, errors.New("a text is not UTF-8")
		}
	case float64:
		if v == math.Trunc(v) && math.Abs(v) < 1<<53 {
			return engine.NewInt(int64(v)), nil
		}
	case json.RawMessage:
		if len(v) == 0 {
			return engine.None(), nil
		}
		if !utf8.Valid(v) || !json.Valid(v) {
			return value{}, errors.New("a value is not JSON in UTF-8")
		}
		d := json.NewDecoder(bytes.NewReader(v))
		d.UseNumber()
		return decode(d, depth)
	case []any:
		return listOf(v, depth)
	case []map[string]any:
		return listOf(v, depth)
	case map[string]any:
		dict := engine.NewDict()
		for _, key := range slices.Sorted(maps.Keys(v)) {
			item, err := valueOf(v[key], depth+1)
			if err != nil {
				return value{}, err
			}
			dict.AsDict().Set(key, item)
		}
		return dict, nil
	}
	return engine.FromGoValue(v), nil
}

func listOf[T any](list []T, depth int) (_ value, err error) {
	items := make([]value, len(list))
	for i, item := range list {
		if items[i], err = valueOf(item, depth+1); err != nil {
			return value{}, err
		}
	}
	return engine.NewList(items), nil
}

// decode reads a JSON value, and keeps the order of its keys.
func decode(d *json.Decoder, depth int) (value, error) {
	first, err := d.Token()
	if err != nil {
		return value{}, err
	}
	if text, ok := first.(json.Number); ok {
		return number(text), nil
	}
	if _, nests := first.(json.Delim); !nests || depth > maxDepth {
		return valueOf(first, depth)
	}
	var items []value
	for d.More() {
		item, err := decode(d, depth+1)
		if err != nil {
			return value{}, err
		}
		items = append(items, item)
	}
	if _, err := d.Token(); err != nil || first == json.Delim('[') {
		return engine.NewList(items), err
	}
	dict := engine.NewDict()
	for pair := range slices.Chunk(items, 2) {
		dict.AsDict().Set(pair[0].AsString(), pair[1])
	}
	return dict, nil
}

// number reads a number as Python does: it is an integer, of any size, unless it has a point or an exponent.
func number(text json.Number) value {
	if strings.ContainsAny(string(text), ".eE") {
		f, _ := text.Float64() // out of range, it is infinite, as in Python
		return engine.NewFloat(f)
	}
	if n, err := text.Int64(); err == nil {
		return engine.NewInt(n)
	}
	// The engine has no such value. One that has its digits for a name can be passed around and written out.
	return engine.NewCallable(string(text), nil)
}

func isLargeInteger(v value) bool { return v.IsCallable() && v.AsCallable().Fn == nil }

// contents returns the items of a list, or the values of a dict.
func contents(v value) []value {
	switch {
	case v.IsList():
		return v.AsList().Items
	case v.IsDict():
		return valuesAt(v.AsDict(), v.AsDict().Keys)
	}
	return nil
}

func valuesAt(d *engine.Dict, keys []string) []value {
	items := make([]value, len(keys))
	for i, key := range keys {
		items[i] = d.Data[key]
	}
	return items
}

// keyOf returns the text under which the engine files a key.
func keyOf(v value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsNone() || v.IsUndefined():
		return ""
	}
	return v.String()
}

func pairs(d *engine.Dict) value {
	items := make([]value, len(d.Keys))
	for i, key := range d.Keys {
		items[i] = engine.NewList([]value{engine.NewString(key), d.Data[key]})
	}
	return engine.NewList(items)
}
