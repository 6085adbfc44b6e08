package corpus

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// heard returns the conversations that a file's rows become, a line for each message, and what was said of them.
func heard(t *testing.T, path string, o Options) (lines []string, survey Survey) {
	o.Chat = func() (Chat, error) {
		return func(c Conversation, afford func(string, int64) error) ([]int32, []bool, error) {
			if c.Tools != nil {
				lines = append(lines, "tools: "+string(c.Tools))
			}
			for _, m := range c.Messages {
				calls, _ := m["tool_calls"].(json.RawMessage)
				lines = append(lines, fmt.Sprintf("%s: %s%s", m["role"], m["content"], calls))
			}
			return dialogue(c, afford)
		}, nil
	}
	survey = build(t, path, o).Survey()
	return lines, survey
}

func TestEveryLayoutGivesTheSameConversation(t *testing.T) {
	const system, q, a = `{"role": "system", "content": "s"}`, `{"role": "user", "content": "q\n\nc"}`, `{"role": "assistant", "content": "a"}`
	quoted := func(text string) string { return fmt.Sprintf("%q", text) }
	for _, row := range []string{
		`{"messages": [` + system + `,` + q + `,` + a + `], "system": "s"}`,
		`{"Messages": [` + q + `,` + a + `], "System": "s"}`,
		`{"messages": ` + quoted(`[`+system+`,`+q+`,`+a+`]`) + `}`,
		`{"messages": [` + quoted(system) + `,` + quoted(q) + `,` + quoted(a) + `], "tools": null}`,
		`{"messages": [` + system + `,` + q + `, {"role": "Model", "content": [{"type": "text", "text": ""}, {"type": "text", "text": "a"}]}]}`,
		`{"conversations": [{"from": "system", "value": "s"}, {"from": "human", "value": "q\n\nc"}, {"from": "gpt", "value": "a"}]}`,
		`{"system": "s", "instruction": "q", "input": "c", "output": "a", "history": []}`,
		`{"system_prompt": "s", "QUESTION": "q\n\nc", " Answer ": "a", "label": true}`,
		`{"system": "s", "instruction": "q", "context": "c", "response": "a"}`,
		`{"system": "s", "prompt": "q\n\nc", "completion": "a"}`,
		`{"prompt": [` + system + `,` + q + `], "completion": "a"}`,
		`{"prompt": ` + quoted(`[`+system+`,`+q+`]`) + `, "completion": ` + quoted(`[`+a+`]`) + `}`,
		`{"messages": [` + system + `,` + q + `, {"Role": "assistant", "CONTENT": "a"}], "chosen": "a", "rejected": "b"}`,
		`{"system": "s", "instruction": "q", "input": "", "context": "c", "output": "a", "history": "Rome fell"}`,
	} {
		lines, _ := heard(t, file(t, "a.jsonl", row), options(t, 20))
		assert.Equal(t, []string{"system: s", "user: q\n\nc", "assistant: a"}, lines, row)
	}
}

func TestStrayFieldsChangeNoLayout(t *testing.T) {
	for rows, want := range map[string]Kind{
		`{"text": "ab", "conversation": "c-17"}`:                                                               Documents,
		`{"prompt": "q", "completion": "a", "tools": [], "history": [], "conversation": 17}`:                   Completions,
		`{"prompt": "q", "completion": "[{\"role\": \"x\"}]"}`:                                                 Completions,
		`{"prompt": "q", "completion": "a", "system": null} {"prompt": "q", "completion": "a", "system": "s"}`: Conversations,
	} {
		assert.Equal(t, want, build(t, file(t, "a.jsonl", rows), options(t, 40)).Stats().Kind, rows)
	}
}

func TestAMessageMayOptOutOfTraining(t *testing.T) {
	message, err := usualMessage(map[string]any{"from": "gpt", "value": "a", "train": false})
	require.NoError(t, err)
	assert.Subset(t, message, map[string]any{"role": "assistant", "content": "a", "weight": 0.0})
}

func TestFlagsNameOtherFieldsAndTheRestAreReported(t *testing.T) {
	o := options(t, 20)
	o.PromptField, o.CompletionField = "english", "french"
	lines, survey := heard(t, file(t, "a.jsonl", `{"id": 1, "text": "t", "English": "yes", "French": "oui", "history": [["no", "non"]]}`), o)
	assert.Equal(t, []string{"user: no", "assistant: non", "user: yes", "assistant: oui"}, lines)
	assert.Equal(t, Survey{Used: []string{"English", "French", "history"}, Ignored: []string{"id", "text"}}, survey)
}

func TestToolsAndTheirCallsKeepTheirOwnWriting(t *testing.T) {
	const tools, call = `[{"z": 2.0, "a": 1}]`, `{"name": "f", "arguments": {"z": 2.0, "a": 1}}`
	const calls = `[{"type": "function", "function": ` + call + `}]`
	for _, row := range []string{
		`{"tools": ` + tools + `, "messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "", "tool_calls": ` + calls + `},
			{"role": "tool", "content": "r"}, {"role": "assistant", "content": "a"}]}`,
		fmt.Sprintf(`{"tools": %q, "conversations": [{"from": "human", "value": "q"}, {"from": "function_call", "value": %q},
			{"from": "observation", "value": "r"}, {"from": "gpt", "value": "a"}]}`, tools, call),
	} {
		lines, _ := heard(t, file(t, "a.jsonl", row), options(t, 20))
		assert.Equal(t, []string{"tools: " + tools, "user: q", "assistant: " + calls, "tool: r", "assistant: a"}, lines)
	}
}

func TestWithNoTemplateAPairIsAPromptOnItsOwnLines(t *testing.T) {
	o := options(t, 20)
	o.Chat = func() (Chat, error) { return nil, fmt.Errorf("it has %w", ErrNoChat) }
	set := build(t, file(t, "a.jsonl", `{"system": "s", "question": "q", "answer": "x"}`), o)
	assert.Equal(t, []string{"^s\nq\nx$", "____x$_"}, slices.Concat(spell(t, set)))
}

func TestATableIsReadHoweverItWasSaved(t *testing.T) {
	const clean = "question,answer\n\"a, \"\"b\"\"\",\"c;\nd\"\ne,f\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("question\tanswer\r\n\"a, \"\"b\"\"\"\t\"c;\nd\"\r\ne\tf\r\n")
	require.NoError(t, err)
	for _, path := range []string{
		file(t, "a.csv", clean),
		file(t, "a.CSV.gz", gzipped(t, "\uFEFF"+strings.ReplaceAll(clean, "\n", "\r\n"))),
		file(t, "a.tsv", wide),
		file(t, "a.csv", wide),
		file(t, "a.csv", "Format:,Text\n"+strings.Replace(clean, "e,f", "\uFEFFQuestion,Answer\ne,f", 1)),
		file(t, "a.csv", "question, answer\n\"a, \"\"b\"\"\", \"c;\nd\"\ne, f"),
		file(t, "a.csv", "sep=;\nMy questions;;\n;;\nQuestion;Answer;\n\"a, \"\"b\"\"\";\"c;\nd\";\n;;\n\ne;f;\n"),
		file(t, "a.csv", ",question,answer\n0,\"a, \"\"b\"\"\",\"c;\nd\"\n,question,answer\n1,e,f"),
	} {
		lines, _ := heard(t, path, options(t, 20))
		assert.Equal(t, []string{`user: a, "b"`, "assistant: c;\nd", "user: e", "assistant: f"}, lines, path)
	}
}

func TestWhatWouldBeLearntWronglyIsRefusedByLine(t *testing.T) {
	const q = `{"role": "user", "content": "q"}`
	for want, path := range map[string]string{
		`line 1: its "label" is false`:               file(t, "a.jsonl", `{"prompt": "q", "completion": "a", "label": false}`),
		`line 3: its "label" is false`:               file(t, "a.csv", "prompt,completion,label\nq,a,TRUE\nq,b,FALSE"),
		`line 1: the row is a preference pair`:       file(t, "a.jsonl", `{"prompt": "q", "chosen": "a", "rejected": "b"}`),
		`line 2: the row is a preference pair`:       file(t, "a.csv", "prompt,chosen,rejected\nq,a,b"),
		`line 1: its "label" is 0`:                   file(t, "a.jsonl", `{"prompt": "q", "completion": "a", "label": 0}`),
		`line 2: its "kto_tag" is falsch`:            file(t, "a.csv", "prompt;completion;kto_tag\nq;a;FALSCH"),
		`1: the row is a preference pair`:            file(t, "a.jsonl", `{"messages": [`+q+`], "chosen": "a", "rejected": "b"}`),
		`message 2 has a "function_call"`:            file(t, "a.jsonl", `{"messages": [`+q+`, {"role": "assistant", "content": "", "function_call": {"name": "f"}}]}`),
		`line 2: a cell starts with a quote`:         file(t, "a.tsv", "question\tanswer\nq\t\"a\nq\ta\nq\t5\"\n"),
		`message 2 has the role "narrator"`:          file(t, "a.jsonl", `{"messages": [`+q+`, {"role": "narrator", "content": "a"}]}`),
		`message 1 has a part, number 1, with no`:    file(t, "a.jsonl", `{"messages": [{"role": "user", "content": [{"type": "image"}]}]}`),
		`and another among its messages`:             file(t, "a.jsonl", `{"system": "s", "messages": [{"role": "system", "content": "t"}]}`),
		`any of ["answer" "solution"]: choose with`:  file(t, "a.csv", "problem,solution,answer\nq,a,b"),
		`line 4: field "answer" is null or empty`:    file(t, "a.csv", "Title\nquestion,answer\nq,a\nq,"),
		`line 2: the row has 3 cells, and the heade`: file(t, "a.csv", "question,answer\nq,a, b"),
		`line 3: bare " in non-quoted-field`:         file(t, "a.tsv", "question\tanswer\nq\ta\nq\ta \"b\""),
		`line 3: the row has 3 cells, and the heade`: file(t, "a.csv", "question,answer,\nq,a,\nq,a, b"),
		`two columns are named "answer"`:             file(t, "a.csv", "question,answer,answer\nq,a,b"),
		`which begin "q,a": name a document's field`: file(t, "a.csv", "q,a\nq,b"),
		`line 2: the row is longer than 8 MiB`:       file(t, "a.csv", "text\n\""+strings.Repeat("a", 9<<20)),
	} {
		_, err := Build(t.Context(), path, options(t, 8))
		assert.ErrorContains(t, err, want)
	}
}

func TestTheFirstAndEndTokensAreNotDoubledAndTheLastWindowIsKept(t *testing.T) {
	path, o := file(t, "a.jsonl", `{"text": "^one$"} {"text": "two$\n"} {"text": ""} {"text": "x"}`), options(t, 6)
	set := build(t, path, o)
	assert.Equal(t, []string{"^one$^", "two$\n^", "$^x$__", "one$^_", "wo$\n^_", "^x$___"}, slices.Concat(spell(t, set)))
	tokens, _ := spell(t, build(t, file(t, "a.jsonl", `{"prompt": "^q", "completion": "x$"}`), o))
	assert.Equal(t, []string{"^qx$"}, tokens)

	o.Rules = FirstRules
	tokens, _ = spell(t, build(t, path, o))
	assert.Equal(t, []string{"^^one$", "$^two$", "\n$^$^x"}, tokens)
}

func TestTheFirstRulesTakeAConversationAsItIs(t *testing.T) {
	const q, a = `{"role": "human", "content": "q"}`, `{"role": "assistant", "content": "a"}`
	o := options(t, 8)
	o.Rules = FirstRules
	lines, _ := heard(t, file(t, "a.jsonl", `{"system": "s", "messages": [`+q+`,`+a+`]} {"prompt": [`+q+`], "completion": [`+a+`], "label": false}`), o)
	assert.Equal(t, []string{"human: q", "assistant: a", "human: q", "assistant: a"}, lines)
}
