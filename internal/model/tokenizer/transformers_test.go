package tokenizer

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sideText = "The<a> rain <b>on<c> the<|endoftext|>in  12"

var sideFiles = []struct{ style, config, legacy, numbered string }{
	{"bytelevel", `"additional_special_tokens": ["<b>", "<a>"]`, `{}`, `{}`},
	{"bytelevel", `"extra_special_tokens": ["<b>"], "additional_special_tokens": ["<a>"], "pad_token": "<c>"`, `{}`, `{}`},
	{"bytelevel", `"extra_special_tokens": {"image_token": "<b>"}, "unk_token": "on"`, `{}`, `{}`},
	{"bytelevel", `"extra_special_tokens": [{"__type": "AddedToken", "content": "<b>", "lstrip": true}]`, `{}`, `{}`},
	{"bytelevel", `"pad_token": "<a>"`, `{"additional_special_tokens": ["<b>"]}`, `{"<c>": 300}`},
	{"bytelevel", `"added_tokens_decoder": {}`, `{"additional_special_tokens": ["<b>"]}`, `{"<c>": 300}`},
	{"bytelevel", `"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true`, `{}`, `{}`},
	{"bytelevel", `"add_prefix_space": true`, `{}`, `{}`},
	{"prefixspace", `"tokenizer_class": "GPT2TokenizerFast"`, `{}`, `{}`},
	{"llama2", `"tokenizer_class": "LlamaTokenizer", "add_prefix_space": false`, `{}`, `{}`},
	{"llama2", `"tokenizer_class": "LlamaTokenizer", "add_prefix_space": null, "legacy": true`, `{}`, `{"<a>": 900, "<b>": 899}`},
	{"mistral", `"tokenizer_class": "LlamaTokenizer", "add_prefix_space": true, "bos_token": null, "eos_token": null, "pad_token": "<a>"`, `{}`, `{}`},
}

func sideFolders(t *testing.T) (dirs []string) {
	for _, c := range sideFiles {
		file, err := os.ReadFile(filepath.Join("testdata", c.style, "tokenizer.json"))
		require.NoError(t, err)
		dirs = append(dirs, folder(t, map[string]string{
			"tokenizer.json": string(file), "tokenizer_config.json": `{"tokenizer_class": "PreTrainedTokenizerFast", ` + c.config + "}",
			"special_tokens_map.json": c.legacy, "added_tokens.json": c.numbered,
		}))
	}
	return dirs
}

func TestSideFilesCountAsInTransformers(t *testing.T) {
	python := os.Getenv("ZEROSHARD_PYTHON")
	if python == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a Python with transformers")
	}
	const script = `import sys, transformers
print([transformers.AutoTokenizer.from_pretrained(d).encode(sys.argv[1], add_special_tokens=False) for d in sys.argv[2:]])`
	dirs := sideFolders(t)
	printed, err := exec.Command(python, append([]string{"-c", script, sideText}, dirs...)...).Output()
	require.NoError(t, err)
	var want [][]int32
	require.NoError(t, json.Unmarshal(printed, &want))
	for i, dir := range dirs {
		tok, err := LoadAsTransformers(dir)
		require.NoError(t, err)
		assert.Equal(t, want[i], streamed(t, tok, sideText, 3), sideFiles[i].config)
		ids, err := tok.WithClassRules().Encode(sideText)
		require.NoError(t, err)
		assert.Equal(t, want[i], ids, "for a chat, with %s", sideFiles[i].config)
	}
}

func TestUnlistedTokensFollowTheListedOnes(t *testing.T) {
	dir := folder(t, map[string]string{
		"tokenizer.json": tiny, "added_tokens.json": `{"<g>": 5, "<f>": 4}`,
		"tokenizer_config.json": `{"additional_special_tokens": ["<i>", "<e>"], "pad_token": "<h>"}`,
	})
	tok, err := LoadAsTransformers(dir)
	require.NoError(t, err)
	assert.Equal(t, []int32{3, 4, 5, 6, 7}, streamed(t, tok, "<e><f><g><h><i>", 1))
	assert.Equal(t, 4, load(t, dir).Size())
}

func TestBadSideFilesAreNamed(t *testing.T) {
	for want, c := range map[string][2]string{
		"added_tokens.json: ":     {"added_tokens.json", `["<f>"]`},
		"tokenizer_config.json: ": {"tokenizer_config.json", `{"extra_special_tokens": 3}`},
		"add_prefix_space":        {"tokenizer_config.json", `{"tokenizer_class": "Qwen2Tokenizer", "add_prefix_space": true}`},
	} {
		_, err := LoadAsTransformers(folder(t, map[string]string{"tokenizer.json": tiny, c[0]: c[1]}))
		assert.ErrorContains(t, err, want)
	}
}
