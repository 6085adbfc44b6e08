package chat

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

var oneCall = json.RawMessage(`[{"function": {"name": "add", "arguments": {"b": 1, "a": 2.0}}}]`)

// repliesOf returns the texts that a template with no generation tags has for the replies.
func repliesOf(t *testing.T, source string, messages conversation) (texts []string, err error) {
	template := compile(t, source)
	whole, _, err := template.render(messages, false)
	require.NoError(t, err)
	replies, err := template.findReplies(messages, whole)
	for _, reply := range replies {
		texts = append(texts, whole[reply.From:reply.To])
	}
	return texts, err
}

func TestRepliesThatAreNotWrittenAsPromptedOrAsLast(t *testing.T) {
	messages := conversation{exchange[0], {"role": "assistant", "content": "<b>"}, exchange[0], exchange[1]}
	const turn = "<start>{{ m.role }}:{{ m.content }}<end>"
	for name, c := range map[string]struct{ turn, prompt, ending, first, second string }{
		"an open thought":   {turn, "<start>assistant:<think>\n", "", "<b><end>", "A<end>"},
		"an empty thought":  {turn, "<start>assistant:\n<think>\n\n</think>\n\n", "", "<b><end>", "A<end>"},
		"a thought channel": {turn, "<start>assistant:<|channel>thought\n<channel|>", "", "<b><end>", "A<end>"},
		"a closed thought":  {strings.Replace(turn, ":", ":</think>", 1), "<start>assistant:<think>", "", "</think><b><end>", "</think>A<end>"},
		"other white space": {strings.Replace(turn, ":", ":<think></think>", 1), "<start>assistant:<think>\n", "", "</think><b><end>", "</think>A<end>"},
		"an end token":      {turn, "<start>assistant:", "<eos>", "<b><end>", "A<end><eos>"},
		"always a prompt":   {turn, "<start>assistant:", "<start>assistant:", "<b><end>", "A<end><start>assistant:"},
		"no end of a turn":  {"<{{ m.role }}>{{ m.content }}", "<assistant>", "<eos>", "<b>", "A<eos>"},
		"another last token": {
			"{{ m.role }}:{{ m.content }}{{ '<return>' if loop.last and m.role == 'assistant' else '<end>' }}", "assistant:", "", "<b><end>", "A<return>",
		},
	} {
		got, err := repliesOf(t, "{% for m in messages %}"+c.turn+"{% endfor %}{% if add_generation_prompt %}"+c.prompt+"{% else %}"+c.ending+"{% endif %}", messages)
		require.NoError(t, err, name)
		assert.Equal(t, []string{c.first, c.second}, got, name)
	}
}

func TestAThoughtInThePromptChangesNoIDsOrMarks(t *testing.T) {
	f := readFixture(t, "testdata")
	for _, model := range f.Models {
		if model.Template != "headers" {
			continue
		}
		source := strings.NewReplacer("{%- generation %}", "{%- set unused = 0 %}", "{%- endgeneration %}", "{%- set unused = 0 %}").Replace(read(t, "testdata", "headers.jinja"))
		template, err := open(t, model.Style, map[string]string{
			"chat_template.jinja": source + "{{- '<think>' if add_generation_prompt }}", "tokenizer_config.json": string(model.Config),
		})
		require.NoError(t, err)
		ids, learn, err := template.Encode(f.Chats[0], tokenizer.Unlimited)
		require.NoError(t, err)
		assert.Equal(t, model.Answers[0].IDs, ids)
		for i, mark := range model.Answers[0].Mask {
			assert.Equal(t, mark == '1', learn[i], "token %d", i)
		}
	}
}

func TestACallWhoseContentIsNotWritten(t *testing.T) {
	got, err := repliesOf(t, "{{ messages | length }}{% for m in messages %}{{ m.role }}:"+
		"{{ loop.previtem.tool_calls[0].function.name if m.role == 'tool' }}"+
		"{{ m.tool_calls[0].function | tojson if m.tool_calls else m.content }};{% endfor %}{{ 'assistant:' if add_generation_prompt }}",
		conversation{exchange[0], calling(nil, oneCall), {"role": "tool", "content": "3"}, exchange[1]})
	require.NoError(t, err)
	assert.Equal(t, []string{`{"name": "add", "arguments": {"b": 1, "a": 2.0}};`, "A;"}, got)
}

func TestAToolsResultInsideAReplyIsRefused(t *testing.T) {
	_, err := repliesOf(t, "{% for m in messages %}{% if m.tool_calls %}>{{ m.tool_calls[0].function.name }}{{ loop.nextitem.content }}{{ m.content }}{{ '.' if loop.last }}"+
		"{% elif m.role != 'tool' %}{{ m.content }};{% endif %}{% endfor %}",
		conversation{exchange[0], calling("Wait", oneCall), {"role": "tool", "content": "3"}})
	assert.ErrorIs(t, err, errUnclear)
}
