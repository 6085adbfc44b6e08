package jsonwalk

import (
	"cmp"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// walk reads a name and up to two numbers.
func walk(text string) (name string, numbers []int, _ error) {
	d := NewDecoder(strings.NewReader(text), 2<<10)
	number := func() error {
		numbers = append(numbers, 0)
		return d.Decode(&numbers[len(numbers)-1])
	}
	err := d.Fields(4, map[string]any{
		"name":    &name,
		"numbers": func() error { return d.Array(2, number) },
		"nested":  func() error { return d.CheckLengths(2, 1) },
	})
	return name, numbers, cmp.Or(err, d.End())
}

const sound = `{"name": "a", "other": [[[{}]]], "numbers": [1, 2], "nested": {"x": [0], "y": {"z": 0}}} `

func TestFieldsReachTheirTargets(t *testing.T) {
	name, numbers, err := walk(sound)
	require.NoError(t, err)
	assert.Equal(t, "a", name)
	assert.Equal(t, []int{1, 2}, numbers)
}

func TestEachLimitIsEnforced(t *testing.T) {
	long := strings.Repeat("a", MaxKeyBytes+1)
	for _, c := range []struct{ text, want string }{
		{``, "not a JSON object: it has no end"},
		{`{"name": "a",`, "not a JSON object: it has no end"},
		{`null`, "not a JSON object"},
		{`{} {}`, "something follows"},
		{`{"numbers": {}}`, "numbers: not a JSON array"},
		{`{"numbers": [1, 2, 3]}`, "numbers: a JSON array has more than 2 entries"},
		{`{"a": 0, "b": 0, "c": 0, "d": 0, "e": 0}`, "a JSON object has more than 4 entries"},
		{`{"a": 0, "\u0061": 0}`, `"a" appears twice`},
		{`{"` + long + `": 0}`, "at most 1024 bytes"},
		{"{\"\xff\": 0}", "not UTF-8"},
		{`{"other": "` + strings.Repeat(long, 8) + `"}`, "a value is over the limit of 2 KiB"},
		{`{"nested": [[0, 0]]}`, "more than 1 entries"},
		{`{"nested": [[[]]]}`, "nested too deeply"},
	} {
		_, _, err := walk(c.text)
		assert.ErrorContains(t, err, c.want)
	}
}

func FuzzOnlyJSONIsAccepted(f *testing.F) {
	f.Add(sound)
	f.Fuzz(func(t *testing.T, text string) {
		if _, _, err := walk(text); err == nil {
			require.True(t, json.Valid([]byte(text)))
		}
	})
}
