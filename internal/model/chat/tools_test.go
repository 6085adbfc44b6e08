package chat

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

func compile(t *testing.T, source string) *Template {
	template, err := open(t, "bytelevel", map[string]string{"chat_template.jinja": source})
	require.NoError(t, err)
	return template
}

func encodedText(t *testing.T, template *Template, messages conversation) string {
	ids, _, err := template.Encode(messages, tokenizer.Unlimited)
	require.NoError(t, err)
	return template.tok.Decode(ids)
}

func calling(content, calls any) map[string]any {
	return map[string]any{"role": "assistant", "content": content, "tool_calls": calls}
}

func TestToolsAndCallsAreWrittenAsByTransformers(t *testing.T) {
	var f struct{ Tools, Calls, Text string }
	require.NoError(t, json.Unmarshal([]byte(read(t, "testdata", "tools.json")), &f))
	template := compile(t, read(t, "testdata", "tools.jinja")).WithTools(json.RawMessage(f.Tools))
	assert.Equal(t, f.Text, encodedText(t, template, conversation{{"role": "user", "content": "Go."}, calling("", json.RawMessage(f.Calls))}))
}

// Stopped runs hold a checksum of the ids of plain maps.
func TestOnlyJSONGetsPythonsAnswers(t *testing.T) {
	template := compile(t, "{% generation %}{% set a = messages[0].tool_calls[0] %}"+
		"{{ a | tojson }} {{ a | dictsort | first | first }} {{ '=' ~ a.a }} {{ a is sequence }}{% endgeneration %}")
	calls := json.RawMessage(`[{"a": null, "B": 2.0}]`)
	var plain any
	require.NoError(t, json.Unmarshal(calls, &plain))
	assert.Equal(t, `{"B": 2, "a": null} B = False`, encodedText(t, template, conversation{calling("", plain)}))
	assert.Equal(t, `{"a": null, "B": 2.0} a =None True`, encodedText(t, template, conversation{calling("", calls)}))
}

func TestNoJSONIsNone(t *testing.T) {
	template := compile(t, "{{ tools is none }}")
	for _, none := range []json.RawMessage{nil, json.RawMessage(" null")} {
		assert.Equal(t, "True", encodedText(t, template.WithTools(none), exchange[:1]))
		_, _, err := template.Encode(conversation{calling(nil, none)}, tokenizer.Unlimited)
		assert.ErrorContains(t, err, `needs a string as its "content"`)
	}
}

func TestJSONCountsAgainstTheBudget(t *testing.T) {
	long := json.RawMessage(`["` + strings.Repeat("a", 1000) + `"]`)
	var asked int64
	_, _, err := compile(t, "a").WithTools(long).Encode(conversation{calling("", long)}, func(_ string, bytes int64) error {
		asked = bytes
		return assert.AnError
	})
	require.ErrorIs(t, err, assert.AnError)
	assert.Greater(t, asked, int64(renderCost*2*len(long)))
}
