package chat

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

type conversation = []map[string]any

// A fixture is what scripts/tokenizer_fixtures.py had transformers make of some chats.
type fixture struct {
	Chats  []conversation
	Models []struct {
		Template, Style string
		Config          json.RawMessage
		Answers         []answer
	}
}

type answer struct {
	IDs, Prompt []int32
	Mask        string
}

func read(t *testing.T, path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

func readFixture(t *testing.T, dir string) (f fixture) {
	require.NoError(t, json.Unmarshal([]byte(read(t, dir, "chats.json")), &f))
	require.NotEmpty(t, f.Models)
	return f
}

// open loads a folder with a tokenizer of some style, and other files by name.
func open(t *testing.T, style string, files map[string]string) (*Template, error) {
	dir := t.TempDir()
	files["tokenizer.json"] = read(t, "../tokenizer/testdata", style, "tokenizer.json")
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	tok, err := tokenizer.Load(dir)
	require.NoError(t, err)
	return Load(dir, tok)
}

func checkAnswers(t *testing.T, template *Template, chats []conversation, answers []answer) {
	for i, want := range answers {
		ids, learn, err := template.Encode(chats[i], tokenizer.Unlimited)
		require.NoError(t, err)
		require.Equal(t, template.tok.Decode(want.IDs), template.tok.Decode(ids))
		require.Equal(t, want.IDs, ids)
		var mask strings.Builder
		for _, set := range learn {
			mask.WriteString(map[bool]string{false: "0", true: "1"}[set])
		}
		assert.Contains(t, want.Mask, "1")
		assert.Equal(t, want.Mask, mask.String(), "chat %d", i)

		ids, err = template.Prompt(chats[i][:len(chats[i])-1])
		require.NoError(t, err)
		assert.Equal(t, want.Prompt, ids)
	}
}

func TestIDsAndMasksEqualThoseOfTransformers(t *testing.T) {
	f := readFixture(t, "testdata")
	for _, model := range f.Models {
		tagged := read(t, "testdata", model.Template+".jinja")
		sources := map[string]string{"tagged": tagged, "from Windows": "\uFEFF" + strings.ReplaceAll(tagged, "\n", "\r\n")}
		if model.Template != "python" {
			sources["untagged"] = regexp.MustCompile(`(\{%-?) (end)?generation %\}`).ReplaceAllString(tagged, "$1 set unused = 0 %}")
		}
		for form, source := range sources {
			t.Run(model.Template+"/"+model.Style+"/"+form, func(t *testing.T) {
				template, err := open(t, model.Style, map[string]string{"chat_template.jinja": source, "tokenizer_config.json": string(model.Config)})
				require.NoError(t, err)
				require.Equal(t, form != "untagged", template.program.MarksReplies())
				checkAnswers(t, template, f.Chats, model.Answers)
			})
		}
	}
}

func TestRealModel(t *testing.T) {
	python := os.Getenv("ZEROSHARD_PYTHON")
	if python == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a Python with transformers")
	}
	dir := t.TempDir()
	output, err := exec.Command(python, "../../../scripts/tokenizer_fixtures.py", "chats", dir).CombinedOutput()
	require.NoError(t, err, "%s", output)
	tok, err := tokenizer.Load(dir)
	require.NoError(t, err)
	template, err := Load(dir, tok)
	require.NoError(t, err)
	f := readFixture(t, dir)
	checkAnswers(t, template, f.Chats, f.Models[0].Answers)
}

var exchange = conversation{{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}}

func TestWhereTheTemplateIsFound(t *testing.T) {
	for _, c := range []struct{ config, file, want string }{
		{`{"chat_template": "string"}`, "", "string"},
		{`{"chat_template": "string"}`, "file\n", "file"},
		{`{"chat_template": [{"name": "rag", "template": "no"}, {"name": "default", "template": "list"}]}`, "", "list"},
		{`{"chat_template": [{"name": "rag", "template": "no"}]}`, "", `none of its chat templates is named "default"`},
		{`{"chat_template": 3}`, "", "neither a string nor a list"},
		{`{"chat_template": null}`, "", "has no chat template"},
		{`{}`, "", "has no chat template"},
		{`{}`, "\n{% include 'other' %}", "chat_template.jinja: the template cannot be read: line 2: {% include 'other' %} is not supported"},
	} {
		template, err := open(t, "bytelevel", map[string]string{"tokenizer_config.json": c.config, "chat_template.jinja": c.file})
		if strings.Contains(c.want, " ") {
			assert.ErrorContains(t, err, c.want)
			continue
		}
		require.NoError(t, err)
		ids, err := template.Prompt(exchange)
		require.NoError(t, err)
		assert.Equal(t, c.want, template.tok.Decode(ids))
	}
}

func TestRefusals(t *testing.T) {
	const turns = "{% for m in messages %}{{ m.content }};{% endfor %}"
	for _, c := range []struct {
		source   string
		messages conversation
		want     string
	}{
		{turns, conversation{exchange[0], {"role": "assistant", "content": "A", "weight": 0.5}}, `"weight" of message 2 must be 0 or 1`},
		{"{% generation %}a{% endgeneration %}", conversation{exchange[0], exchange[1], {"role": "assistant", "content": "A", "weight": 0.0}}, "marks 1 replies for the assistant's 2"},
		{turns, nil, "no messages"},
		{turns, make(conversation, maxMessages+1), "the limit is 1024"},
		{turns, conversation{{"content": "Q"}}, `message 1 needs a string as its "role"`},
		{turns, conversation{{"role": "user", "content": []any{"Q"}}}, `message 1 needs a string as its "content"`},
		{turns, conversation{{"role": "user", "content": "\xff"}}, "not UTF-8"},
		{turns, conversation{{"role": "user", "content": strings.Repeat("a ", 1<<20)}}, "over the limit of 2 MiB"},
		{"{{ raise_exception('Roles must\\nalternate') }}", exchange, `chat template: it refuses the conversation: "Roles must\nalternate"`},
		{turns + "{{ 'Reply:' if add_generation_prompt }}", exchange, "where message 2 starts: the chat template writes it differently"},
		{turns + "{{ messages[1].content if not add_generation_prompt }}", append(exchange[:2:2], exchange...), "where message 2 ends: the chat template writes it differently"},
		{"{{ 'Be brief.' if messages }}" + turns + "{{ '>' if add_generation_prompt }}", exchange[1:], "starts with a reply"},
	} {
		template, err := open(t, "bytelevel", map[string]string{"chat_template.jinja": c.source})
		require.NoError(t, err)
		_, _, err = template.Encode(c.messages, tokenizer.Unlimited)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestAReplyWithNoWeightIsNotLearned(t *testing.T) {
	for _, source := range []string{
		"{% for m in messages %}{{ m.content }}{% endfor %}",
		"{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}{% else %}{% generation %}{{ m.content }}{% endgeneration %}{% endif %}{% endfor %}",
	} {
		template, err := open(t, "bytelevel", map[string]string{"chat_template.jinja": source})
		require.NoError(t, err)
		_, learn, err := template.Encode(conversation{
			exchange[0], {"role": "assistant", "content": "1", "weight": 0.0}, exchange[0], {"role": "assistant", "content": "2", "weight": 1.0},
		}, tokenizer.Unlimited)
		require.NoError(t, err)
		assert.Equal(t, []bool{false, false, false, true}, learn)
	}
}

func TestTheDateIsTheOneGiven(t *testing.T) {
	template, err := open(t, "bytelevel", map[string]string{"chat_template.jinja": "{{ strftime_now('%d %b %Y %H') }}"})
	require.NoError(t, err)
	ids, err := template.At(time.Date(2001, 2, 3, 23, 0, 0, 0, time.FixedZone("", -5*3600))).Prompt(conversation{{"role": "user", "content": ""}})
	require.NoError(t, err)
	assert.Equal(t, "03 Feb 2001 23", template.tok.Decode(ids))
}
