package tokenizer

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const tiny = `{"added_tokens": [{"id": 3, "content": "<e>"}], "normalizer": null, "pre_tokenizer": null, "post_processor": null, "decoder": null,
"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["#version: 0.2", "a b"]}}`

func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	var fields map[string]any
	require.NoError(t, json.Unmarshal([]byte(tiny), &fields))
	sorted, err := json.MarshalIndent(fields, "", "\t")
	require.NoError(t, err)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(tiny)
	require.NoError(t, err)
	for _, text := range []string{tiny, string(sorted), wide, "\uFEFF" + strings.ReplaceAll(tiny, "\n", "\r\n") + "\r\n\r\n"} {
		tok := load(t, folder(t, map[string]string{"tokenizer.json": text, "tokenizer_config.json": "\uFEFF{}"}))
		ids, err := tok.Encode("bab<e>")
		require.NoError(t, err)
		assert.Equal(t, []int32{1, 2, 3}, ids)
	}
}

func TestEnd(t *testing.T) {
	for _, c := range []struct {
		config, legacy string
		want           int32
	}{
		{`{"eos_token": null}`, `{}`, none},
		{`{"eos_token": "<e>"}`, `{}`, 3},
		{`{}`, `{"eos_token": {"content": "ab"}}`, 2},
		{`{"eos_token": "a"}`, `{"eos_token": "b"}`, 1},
		{`{"eos_token": "<f>", "added_tokens_decoder": {"3": {"content": "<e>"}, "4": {"content": "<f>"}}}`, `{"eos_token": "b"}`, 4},
	} {
		id, ok := load(t, folder(t, map[string]string{"tokenizer.json": tiny, "tokenizer_config.json": c.config, "special_tokens_map.json": c.legacy})).End()
		assert.Equal(t, c.want, id, c.config)
		assert.Equal(t, c.want != none, ok)
	}
}

func TestRefusals(t *testing.T) {
	set := func(field, value string) string {
		return strings.Replace(tiny, `"`+field+`": null`, `"`+field+`": `+value, 1)
	}
	swap := func(from, to string) string { return strings.Replace(tiny, from, to, 1) }
	for want, text := range map[string]string{
		`the normalizer "NFKC" is not supported`:            set("normalizer", `{"type": "NFKC"}`),
		`NFC is not supported after Prepend`:                set("normalizer", `{"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, {"type": "NFC"}]}`),
		`Replace is not supported with "x"`:                 set("normalizer", `{"type": "Replace", "pattern": {"String": "x"}, "content": "▁"}`),
		`the pre-tokenizer "Whitespace" is not supported`:   set("pre_tokenizer", `{"type": "Whitespace"}`),
		"Split is not supported with the pattern `(a+)+`":   set("pre_tokenizer", `{"type": "Split", "pattern": {"Regex": "(a+)+"}, "behavior": "Isolated"}`),
		`the post-processor "BertProcessing" is not`:        set("post_processor", `{"type": "BertProcessing"}`),
		`"s", which has no id`:                              set("post_processor", `{"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "s"}}], "special_tokens": {"s": {"ids": [4]}}}`),
		`the decoder "WordPiece" is not supported`:          set("decoder", `{"type": "WordPiece"}`),
		`a value is over the limit`:                         set("decoder", `"`+strings.Repeat("a", 3*maxPartBytes)+`"`),
		`exceeded max depth`:                                set("decoder", strings.Repeat("[", 20000)),
		`"Unigram" is not supported, only BPE`:              swap("BPE", "Unigram"),
		`not supported with dropout`:                        swap(`"type": "BPE"`, `"dropout": 0.1`),
		`lacks <0x00>, which byte_fallback needs`:           swap(`"type": "BPE"`, `"byte_fallback": true`),
		`lacks the unk_token "?"`:                           swap(`"type": "BPE"`, `"unk_token": "?"`),
		`"vocab" appears twice`:                             swap(`"type": "BPE"`, `"vocab": {"c": 9}`),
		`"b" has id 4000000000`:                             swap(`"b": 1`, `"b": 4000000000`),
		`gaps in its ids`:                                   swap(`"ab": 2`, `"ab": 7`),
		`"a" and "b" both have id 0`:                        swap(`"b": 1`, `"b": 0`),
		`lacks "ba", which merge 1 needs`:                   swap("a b", "b a"),
		`"a b a" is not a pair`:                             swap("a b", "a b a"),
		`is over the limit of 1024 bytes`:                   swap("<e>", strings.Repeat("e", 1025)),
		`it has no vocabulary`:                              "{}",
		`it is cut short`:                                   tiny[:len(tiny)-9],
		`something follows`:                                 tiny + tiny,
		`tokenizer.json: near byte 0: invalid character '<`: "<html>",
	} {
		_, err := Load(folder(t, map[string]string{"tokenizer.json": text}))
		assert.ErrorContains(t, err, want)
	}
	for want, text := range map[string]string{
		`it lacks "</s>", which the files beside it name as the eos_token`: `{"eos_token": "</s>"}`,
		"tokenizer_config.json: it does not hold a tokenizer's settings":   `{"eos_token": }`,
		"tokenizer_config.json: it is over the limit of 4096 KiB":          strings.Repeat(" ", MaxConfigBytes+1),
	} {
		_, err := Load(folder(t, map[string]string{"tokenizer.json": tiny, "tokenizer_config.json": text}))
		assert.ErrorContains(t, err, want)
	}
	_, err := Load(t.TempDir())
	assert.ErrorContains(t, err, "has no tokenizer.json: copy in")
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(tiny))
	for style := range readFixture(f, "testdata").Answers {
		text, err := os.ReadFile(filepath.Join("testdata", style, "tokenizer.json"))
		require.NoError(f, err)
		// With the small model, most changes fall on the components.
		components, _, _ := bytes.Cut(text, []byte(`"model"`))
		_, model, _ := strings.Cut(tiny, "\n")
		f.Add(append(components, model...))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		tok, err := parse(bytes.NewReader(file), config{})
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		const text = " ab <e> a1 b,  <left> word <right> <norm>é\n<|im_end|>ab ab ab"
		ids, ends, err := tok.EncodeWithEnds(text, Unlimited)
		require.NoError(t, err)
		require.Len(t, ends, len(ids))
		require.Equal(t, some(ids), streamed(t, tok, text, 1))
		for _, id := range append(ids, tok.Prefix()...) {
			require.True(t, id >= 0 && int(id) < tok.Size())
		}
		tok.Decode(ids)
	})
}
