package corpus

import (
	"bytes"
	"compress/gzip"
	"context"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func gzipped(t *testing.T, text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.String()
}

func TestDocumentsAreCutIntoWindows(t *testing.T) {
	const lines = `{"text": "one\n\ntwo"}` + "\n" + `{"id": 2, "text": "thrée", "messages": null}` + "\n"
	for _, path := range []string{
		file(t, "a.jsonl", lines),
		file(t, "a.NDJSON", "\uFEFF"+strings.ReplaceAll(lines, "\n", "\r\n\r\n")),
		file(t, "a.jsonl.gz", gzipped(t, lines)),
		file(t, "a.json", lines),
		file(t, "a.json", "["+strings.Replace(lines, "\n", ",", 1)+"]"),
		folder(t, "b/c.txt.gz", gzipped(t, "thrée"), "a", "one\r\n\r\ntwo\r\n", "README.md", "no", ".git/config", "no", "dataset_infos.json", "{}"),
	} {
		set := build(t, path, options(t, 4))
		tokens, labels := spell(t, set)
		assert.Equal(t, []string{"^one", "\n\ntw", "o$^t", "hrée"}, tokens, path)
		assert.Equal(t, []string{"one_", "\ntw_", "$^t_", "rée_"}, labels, path)
		assert.Equal(t, Stats{Kind: Documents, Rows: 2, Tokens: 16, Predicted: 12, Longest: 4}, set.Stats())
	}
}

func TestOnlyCompletionsAreLearned(t *testing.T) {
	set := build(t, file(t, "a.jsonl", `
		{"prompt": "12", "completion": "x"}
		{"prompt": "1a", "completion": "bx"}
		{"prompt": "1", "completion": "x$"}
		{"prompt": "12345", "completion": "dropped"}
		{"prompt": "1$", "completion": ""}
		{"prompt": "1234", "completion": "truncated"}`), options(t, 6))
	tokens, labels := spell(t, set)
	assert.Equal(t, []string{"^12x$_", "^1@x$_", "^1x$__", "^1$$__", "^1234t"}, tokens)
	assert.Equal(t, []string{"__x$__", "_@x$__", "_x$___", "__$___", "____t_"}, labels)
	assert.Equal(t, Stats{Kind: Completions, Rows: 6, Tokens: 24, Predicted: 9, Truncated: 1, Dropped: 1, Longest: 6}, set.Stats())

	batch, err := set.Batch([]int{2, 0})
	require.NoError(t, err)
	assert.Equal(t, "^1x$^12x$", string(batch.Tokens))
	assert.Equal(t, []int{4, 5}, batch.Lengths)
	lengths, err := set.Lengths([]int{2, 0})
	require.NoError(t, err)
	assert.Equal(t, batch.Lengths, lengths)
	batch, err = set.Batch(nil)
	require.NoError(t, err)
	assert.Zero(t, batch)
	_, err = set.Batch([]int{5})
	assert.ErrorContains(t, err, "only 5")
}

func TestMessagesComeBeforeTextUnlessItIsNamed(t *testing.T) {
	const row = `{"text": "words", "tools": [], "prompt": "q", "messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "yz"}]}`
	path, o, asked := file(t, "a.jsonl", row+row), options(t, 7), 0
	o.Chat = func() (Chat, error) { asked++; return dialogue, nil }
	tokens, labels := spell(t, build(t, path, o))
	assert.Equal(t, []string{">q>yz", ">q>yz", "__yz_", "__yz_"}, append(tokens, labels...))

	o.TextField = "text"
	tokens, _ = spell(t, build(t, path, o))
	assert.Equal(t, []string{"^words$", "^words$"}, tokens)
	assert.Equal(t, 1, asked)
}

func TestParquetTrainsAsJSONLinesDoes(t *testing.T) {
	for field, kind := range map[string]Kind{"": Conversations, "text": Documents} {
		o := options(t, 20)
		o.TextField = field
		want, got := build(t, "rows/testdata/rows.jsonl", o), build(t, "rows/testdata/rows-snappy.parquet", o)
		assert.Equal(t, kind, got.Stats().Kind)
		assert.Equal(t, slices.Concat(spell(t, want)), slices.Concat(spell(t, got)))
	}
}

func TestBadDataIsRefused(t *testing.T) {
	const text, user = `{"text": "some words"}` + "\n", `{"role": "user", "content": "q"}`
	for want, path := range map[string]string{
		`a.jsonl: line 2: the row has "body", "id", which is no layout that is known: name a document's`: file(t, "a.jsonl", text+`{"id": 1, "body": "b"}`),

		`line 1: field "text" is a number, but must be a string`: file(t, "a.jsonl", `{"text": 1}`),
		`line 1: field "text" is null or empty: fill it in`:      file(t, "a.jsonl", `{"text": null}`),
		`field "completion" is a number, but must be a str`:      file(t, "a.jsonl", `{"prompt": "a", "completion": 1}`),
		`line 2: prompts with completions follow documents`:      file(t, "a.jsonl", text+`{"prompt": "a", "completion": "b"}`),
		`field "messages" is a string`:                           file(t, "a.jsonl", `{"messages": "a"}`),
		`message 2 needs a "role" that is a string, and has`:     file(t, "a.jsonl", `{"messages": [`+user+`, {"text": "a"}]}`),
		`field "tools" is an object, but must be a list`:         file(t, "a.jsonl", `{"messages": [], "tools": {}}`),
		`line 1: the example has no reply`:                       file(t, "a.jsonl", `{"messages": [`+user+`]}`),
		`row 1: in "messages", message 1 needs a "content"`:      "rows/testdata/odd.parquet",
		"within 8 tokens: raise --seq":                           file(t, "a.jsonl", `{"prompt": "12345678", "completion": "b"}`),
		"a.json: there are no rows":                              file(t, "a.json", "[]"),
		"id 128578, but the model has only 65536":                file(t, "a.txt", "🙂"),
		"a.txt: line 2: byte 0xe9":                               file(t, "a.txt", "one\ncaf\xe9\n"),
		"a.jsonl: line 2: byte 0xe9":                             file(t, "a.jsonl", text+"{\"text\": \"caf\xe9\"}"),
		"a.dat: line 1: a zero byte":                             file(t, "a.dat", "\x00"),
		"b.png: .png files are not read: move it":                folder(t, "a.txt", "words", "b.png", "\x89PNG"),
		".xlsx files are not read":                               file(t, "a.XLSX.gz", "a,b"),
		"end its name in .jsonl":                                 file(t, "rows", text),
		"reading it as gzip":                                     file(t, "a.txt.gz", text),
		"a.txt.gz: unexpected EOF":                               file(t, "a.txt.gz", gzipped(t, text)[:20]),
		`row 2: field "tools" is a column nested`:                "rows/testdata/chat-tools.parquet",
		`row 2: field "messages" is a column nested`:             "rows/testdata/chat-calls.parquet",
		`row 2: in "messages", message 2 has a "weight"`:         "rows/testdata/chat-weight.parquet",
		"holds no data files":                                    folder(t, "README.md", "no"),
		"more than one split":                                    folder(t, "data/test-00000-of-00001.jsonl", text, "data/train-00000-of-00002.jsonl", text),
		"there is no file or folder absent.txt":                  "absent.txt",
	} {
		_, err := Build(t.Context(), path, options(t, 8))
		assert.ErrorContains(t, err, want)
	}
}

func TestProgressAndInterruption(t *testing.T) {
	const size = 3 * bufferSize
	path, o := folder(t, "a.txt", strings.Repeat("a", size), "b.txt", "b"), options(t, 8)
	var seen []int64
	o.Progress = func(done, total int64) {
		assert.EqualValues(t, size+1, total)
		seen = append(seen, done)
	}
	build(t, path, o)
	assert.Equal(t, []int64{size / 3, size * 2 / 3, size, size + 1}, slices.Compact(seen))

	for _, path := range []string{path, "rows/testdata/rows-zstd.parquet"} {
		ctx, cancel := context.WithCancel(t.Context())
		o.Progress = func(int64, int64) { cancel() }
		_, err := Build(ctx, path, o)
		assert.ErrorIs(t, err, context.Canceled)
		assert.EqualError(t, err, context.Canceled.Error())
	}
}

func TestBatchesCanBeReadAtOnce(t *testing.T) {
	set := build(t, "rows/testdata/rows.jsonl", options(t, 64))
	var readers sync.WaitGroup
	for i := range set.Len() {
		want, err := set.Batch([]int{i})
		require.NoError(t, err)
		readers.Go(func() {
			got, err := set.Batch([]int{i})
			assert.NoError(t, err)
			assert.Equal(t, want, got)
		})
	}
	readers.Wait()
}

func TestNothingIsKept(t *testing.T) {
	type heavy struct {
		letters
		_ [1 << 10]byte
	}
	const row, rows = `{"prompt": "a question", "completion": "and an answer"}` + "\n", 100_000
	path, o, tokenizer := file(t, "a.jsonl", strings.Repeat(row, rows)), options(t, 64), &heavy{}
	alive := weak.Make(tokenizer)
	liveHeap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, peak := liveHeap(), int64(0)
	o.Tokenizer, o.Progress = tokenizer, func(int64, int64) { peak = max(peak, liveHeap()) }
	set := build(t, path, o)
	o.Tokenizer = nil
	assert.Equal(t, rows, set.Len())
	assert.Less(t, max(peak, liveHeap())-before, int64(5*bufferSize), "there are three buffers, and nothing for each row")
	assert.Nil(t, alive.Value())
	if runtime.GOOS != "windows" { // where the files keep their names until they are closed
		left, err := os.ReadDir(o.Scratch)
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestANamedFieldWins(t *testing.T) {
	o := options(t, 4)
	o.TextField = "text"
	_, err := Build(t.Context(), file(t, "a.jsonl", `{"prompt": "a", "completion": "b"}`), o)
	assert.ErrorContains(t, err, `there is no field "text"`)
}

func TestConversationsInEveryForm(t *testing.T) {
	const q, a = `{"role": "user", "content": "q"}`, `{"role": "assistant", "content": "a", "tool_calls": []}`
	for _, path := range []string{
		file(t, "a.jsonl", `{"tools": null, "messages": [`+q+`,`+a+`]}`),
		file(t, "a.jsonl", `{"prompt": [`+q+`], "completion": [`+a+`]}`),
		"rows/testdata/chat-null.parquet", "rows/testdata/chat-empty.parquet",
	} {
		assert.Equal(t, []string{">q>a", "__a_"}, slices.Concat(spell(t, build(t, path, options(t, 8)))), path)
	}
	path := file(t, "a.jsonl", `{"prompt": [`+q+`,`+a+`,`+q+`], "completion": [`+a+`]}`)
	assert.Equal(t, []string{">q>a>q>a", "______a_"}, slices.Concat(spell(t, build(t, path, options(t, 8)))))
}
