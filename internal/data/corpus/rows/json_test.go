package rows

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
)

func readJSON(text string) ([]map[string]any, error) {
	rows := []map[string]any{}
	err := ReadJSON(strings.NewReader(text), &memlimit.Limit{}, func(row map[string]any, _ []byte) error {
		if row["refuse"] != nil {
			return assert.AnError
		}
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

const first, second = `{"a": "}\"\\"}`, `{"b": [{"c": null}]}`

var forms = []string{
	first + "\n" + second,
	"\n " + first + " \n\t\n\uFEFF" + second + "\n",
	"[" + first + "," + second + "]",
	"[\n  " + strings.ReplaceAll(first+",\n"+second, "{", "{\n") + "\n]\n",
}

func TestLinesAndArraysGiveTheSameRows(t *testing.T) {
	for _, text := range forms {
		rows, err := readJSON(text)
		require.NoError(t, err, text)
		assert.Equal(t, []map[string]any{{"a": `}"\`}, {"b": []any{map[string]any{"c": nil}}}}, rows)
	}
}

func TestAFaultIsReportedWithItsLine(t *testing.T) {
	const good = `{"a": 1}` + "\n"
	for _, c := range []struct{ text, want string }{
		{good + "\n" + `{"a": 1,}`, "line 3: not valid JSON at byte 9 of the row"},
		{good + `{"a": "b}` + "\n" + good, `line 2: not valid JSON at byte 10 of the row: invalid character '\n' in string`},
		{good + `{"a": 1` + "\n" + strings.Repeat(good, 1<<20), "line 2: not valid JSON"},
		{good + `{"a": "b`, "line 2: the file ends before the row does"},
		{good + `"text"`, `line 2: found '"', but expected a JSON object`},
		{good + "{\n\n}\n" + `{"refuse": 1}`, "line 5: " + assert.AnError.Error()},
		{"[\n" + good + good + "]", "line 3: found '{', but expected a comma"},
		{"[" + good, "line 2: the file ends before its array does"},
		{"[]\n[]", "line 2: found '[', but expected nothing"},
		{`{"a": "` + strings.Repeat("a", maxBytes) + `"}`, "line 1: the row is longer than 8 MiB"},
		{`{"a": [` + strings.Repeat("0,", maxValues) + `0]}`, "line 1: the row holds more than 524288 values"},
		{`{"a": ` + strings.Repeat("[", maxDepth), "line 1: the row is nested more than 64 deep"},
	} {
		_, err := readJSON(c.text)
		assert.ErrorContains(t, err, c.want)
	}
}

// Whatever encoding/json reads as an array of objects, ReadJSON must read alike.
func FuzzReadJSON(f *testing.F) {
	for _, text := range forms {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rows, err := readJSON(text)
		if err != nil {
			require.Regexp(t, `^line \d+: [^\n]+$`, err.Error())
			return
		}
		var want []map[string]any
		if json.Unmarshal([]byte(text), &want) == nil {
			require.Equal(t, want, rows)
		}
	})
}
