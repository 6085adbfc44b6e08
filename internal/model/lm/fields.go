package lm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

// MaxConfigBytes is the longest config.json or adapter_config.json that is parsed.
const MaxConfigBytes = 1 << 20

// fields is a JSON object, read key by key as Python reads it: keys keep their case, and the last of two wins.
type fields struct {
	values map[string]json.RawMessage
	prefix string // of its keys in messages
	faults *fault.Fields
}

func parseFields(data []byte) (fields, error) {
	f := fields{faults: new(fault.Fields)}
	if len(data) > MaxConfigBytes {
		return f, fmt.Errorf("it is longer than the %d bytes that a config may have", MaxConfigBytes)
	}
	data = plaintext.Trim(data)
	if !bytes.HasPrefix(data, []byte("{")) {
		return f, fmt.Errorf("it is not a JSON object in UTF-8: it starts with %.20q", data)
	}
	if err := json.Unmarshal(data, &f.values); err != nil {
		return f, fmt.Errorf("it is not valid JSON: %w", err)
	}
	return f, nil
}

func (f fields) has(key string) bool  { return f.values[key] != nil }
func (f fields) null(key string) bool { return string(f.values[key]) == "null" }

// given reports whether a key has a value other than null.
func (f fields) given(key string) bool { return f.has(key) && !f.null(key) }

// text returns a key's value on one line.
func (f fields) text(key string) string {
	var line bytes.Buffer
	if json.Compact(&line, f.values[key]) != nil {
		return "absent"
	}
	return line.String()
}

// require records what a key must be, unless ok.
func (f fields) require(ok bool, key, want string) {
	if !ok {
		f.faults.That(false, f.prefix+key, fmt.Sprintf("%.60s", f.text(key)), want)
	}
}

// unset refuses the keys that turn something on: those that Python would take as true.
func (f fields) unset(keys ...string) {
	for _, key := range keys {
		off := slices.Contains([]string{"absent", "null", "false", "0", "0.0", `""`, "[]", "{}"}, f.text(key))
		f.require(off, key, "unset, as it is not supported")
	}
}

// read returns a key's value if it is a valid T, and otherwise the fallback. Null stands for T's zero.
func read[T any](f fields, key string, fallback T, want string, valid func(T) bool) T {
	if !f.has(key) {
		return fallback
	}
	var value T
	if json.Unmarshal(f.values[key], &value) != nil || valid != nil && !valid(value) {
		f.require(false, key, want)
		return fallback
	}
	return value
}

func (f fields) flag(key string, fallback bool) bool {
	return read(f, key, fallback, "true or false", nil)
}

func (f fields) size(key string, fallback, most int) int {
	return read(f, key, fallback, fmt.Sprintf("a whole number from 1 to %d", most), func(n int) bool { return 1 <= n && n <= most })
}

// sizeOr is size for a key whose null has a meaning.
func (f fields) sizeOr(key string, ifAbsent, ifNull, most int) int {
	if f.null(key) {
		return ifNull
	}
	return f.size(key, ifAbsent, most)
}

// positive reads a number that float32 holds with room to spare.
func (f fields) positive(key string, fallback float64) float64 {
	return read(f, key, fallback, "a number from 1e-30 to 1e30", func(v float64) bool { return 1e-30 <= v && v <= 1e30 })
}

func (f fields) choice(key, fallback string, choices ...string) string {
	want := "one that is supported: " + strings.Join(choices, ", ")
	return read(f, key, fallback, want, func(s string) bool { return slices.Contains(choices, s) })
}

func (f fields) object(key string) fields {
	return fields{read[map[string]json.RawMessage](f, key, nil, "an object", nil), f.prefix + key + ".", f.faults}
}

// either returns the first key if it is present, and otherwise the second.
func (f fields) either(first, second string) string {
	if f.has(first) {
		return first
	}
	return second
}
