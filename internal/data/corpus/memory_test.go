package corpus

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/model/chat"
	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

func TestWhatDoesNotFitSaysWhatItNeeds(t *testing.T) {
	rules, err := os.ReadFile("../../model/tokenizer/testdata/bytelevel/tokenizer.json")
	require.NoError(t, err)
	dir := folder(t, "tokenizer.json", string(rules), "chat_template.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}")
	tok, err := tokenizer.Load(dir)
	require.NoError(t, err)
	o := options(t, 8)
	template, err := chat.Load(dir, tok)
	require.NoError(t, err)
	encode := func(c Conversation, afford tokenizer.Afford) ([]int32, []bool, error) {
		return template.Encode(c.Messages, afford)
	}
	o.Tokenizer, o.Chat = tok, func() (Chat, error) { return encode, nil }

	words := strings.Repeat("some words ", 120_000)
	for want, path := range map[string]string{
		"a.txt: from byte 0, text that runs for 256 KiB": file(t, "a.txt", strings.Repeat("a", 256<<10)),
		"a.jsonl: line 2: the row needs":                 file(t, "a.jsonl", "\n"+`{"text": "one two three four five", "x": [`+strings.Repeat("{},", 60_000)+`{}]}`),
		"a.csv: line 2: the row needs":                   file(t, "a.csv", "text\none two"+strings.Repeat(",", 200_000)),
		"a.jsonl: line 1: the conversation needs": file(t, "a.jsonl",
			`{"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "`+words+`"}]}`),
	} {
		o.Room = 24 << 20
		_, err := Build(t.Context(), path, o)
		require.ErrorContains(t, err, want)
		large, ok := errors.AsType[*TooLarge](err)
		require.True(t, ok)
		assert.Greater(t, large.Needs, o.Room)
		o.Room = large.Needs
		build(t, path, o)
	}

	o.Room = 24 << 20
	set := build(t, file(t, "a.jsonl", `{"prompt": "q", "completion": "`+strings.Repeat(words, 4)+`"}`), o)
	assert.EqualValues(t, 1, set.Stats().Truncated)
}
