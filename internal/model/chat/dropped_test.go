package chat

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDroppedNamesWhatIsLeftOut(t *testing.T) {
	const source = "{{ tools | tojson }}{% for m in messages %}{{ m.content | tojson(true) | upper }}" +
		"{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments }}{% endfor %}{% endfor %}"
	const calls = `[{"function": {"name": "add", "arguments": {"a": 1}}}, {"function": {"name": "add", "arguments": "{\"a\": 1}"}}]`
	var plain any
	require.NoError(t, json.Unmarshal([]byte(calls), &plain))
	for _, calls := range []any{json.RawMessage(calls), plain} {
		// The contents are alike, so that finding one says nothing of another.
		messages := conversation{
			{"role": "system", "content": "é"}, {"role": "user", "content": "é"}, calling("é", calls),
			{"role": "tool", "content": "é"}, {"role": "assistant", "content": "<think>é</think>é"},
		}
		before, err := json.Marshal(messages)
		require.NoError(t, err)
		for _, c := range []struct{ from, to, want string }{
			{"", "", ""},
			{"{{ tools | tojson }}", "", `the tools (tool 1, "add")`},
			{"in messages", "in messages[1:]", "message 1, a system message"},
			{"in messages", "in messages if m.role != 'user'", `the content of message 2, whose role is "user"`},
			{"in messages", "in messages if m.role != 'tool'", "message 4, a tool's result"},
			{"m.content", "('' if m.tool_calls else m.content)", `the content of message 3, whose role is "assistant"`},
			{"m.content", "('' if m.tool_calls and not loop.last else m.content)", ""},
			{"m.content", "m.content.split('</think>')[-1]", "the thoughts of message 5, the last reply"},
			{"in m.tool_calls", "in []", "tool call 1 of message 3"},
			{"in m.tool_calls", "in (m.tool_calls or [])[:1]", "tool call 2 of message 3"},
			{"c.function.arguments", "''", "the arguments of tool call 1 of message 3"},
			{"c.function.arguments", "c.function.arguments if c.function.arguments is mapping", "the arguments of tool call 2 of message 3"},
		} {
			err := compile(t, strings.Replace(source, c.from, c.to, 1)).WithTools(json.RawMessage(`[{"function": {"name": "add"}}]`)).Dropped(messages)
			if c.want == "" {
				assert.NoError(t, err, c.to)
			} else {
				assert.EqualError(t, err, "the chat template leaves out "+c.want)
			}
		}
		after, err := json.Marshal(messages)
		require.NoError(t, err)
		assert.Equal(t, before, after)
	}
}

func TestOldThoughtsMayBeDropped(t *testing.T) {
	template := compile(t, read(t, "testdata", "thoughts.jinja"))
	chats := readFixture(t, "testdata").Chats
	require.NotContains(t, encodedText(t, template, chats[1]), "sums")
	for _, messages := range chats {
		assert.NoError(t, template.Dropped(messages))
	}
}

func TestEncodeDoesNotLookForWhatIsDropped(t *testing.T) {
	template := compile(t, "{{ messages[-1].content }}{% generation %}{% endgeneration %}")
	require.Error(t, template.Dropped(exchange))
	assert.Equal(t, "A", encodedText(t, template, exchange))
}

func TestDroppedRefusesWhatCannotBeRendered(t *testing.T) {
	template := compile(t, "{{ raise_exception('No.') }}")
	assert.ErrorContains(t, template.Dropped(exchange), "it refuses the conversation")
	assert.ErrorContains(t, template.Dropped(nil), "no messages")
	assert.EqualError(t, template.Dropped(conversation{calling("", "add")}), "the tool calls of message 1: they must be a list of objects")
	assert.EqualError(t, template.WithTools(json.RawMessage("{}")).Dropped(exchange), "the tools: they must be a list of objects")
}
