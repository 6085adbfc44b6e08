package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"text/template"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

// withTokenizer returns a model that has more rows than a style of tokenizer has tokens. The config is the inside of its
// tokenizer_config.json.
func withTokenizer(t *testing.T, style, config string) string {
	t.Helper()
	dir := generated(t, `{"model_type": "llama", "vocab_size": 512, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}`)
	writeFile(t, filepath.Join(dir, "tokenizer.json"), readFile(t, tinyTokenizer, "..", style, "tokenizer.json"))
	writeFile(t, filepath.Join(dir, "tokenizer_config.json"), "{"+config+"}")
	return dir
}

// chatModel has one of the templates of package chat's tests, or else one that writes no first token.
func chatModel(t *testing.T, style, name string) string {
	t.Helper()
	dir := withTokenizer(t, style, `"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"`)
	source := `{% for m in messages %}<|im_start|>{{ m.role }} """{{ '{{' }}{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>{% endif %}`
	if name != "" {
		source = readFile(t, "../../internal/model/chat/testdata", name+".jinja")
		source = strings.ReplaceAll(source, "tools is none", "not tools") // Llama.cpp leaves them undefined.
	}
	writeFile(t, filepath.Join(dir, "chat_template.jinja"), source)
	return dir
}

var longChat = []map[string]any{
	{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Is it raining?"},
	{"role": "assistant", "content": "In the north."}, {"role": "user", "content": "And 川?"},
}

func TestGGUFIsChosenByFlagOrByName(t *testing.T) {
	t.Parallel()
	adapter, _ := tinyAdapter(t, "llama")
	out := t.TempDir()
	assert.Contains(t, succeed(t, with("export --format gguf", adapter, "--out", out)), "Wrote "+filepath.Join(out, "model.gguf"))
	want := readFile(t, out, "model.gguf")
	require.True(t, strings.HasPrefix(want, "GGUF\x03"))
	for _, flags := range []string{"", "--merge", "--precision float32"} {
		assert.True(t, want == readFile(t, exportGGUF(t, adapter, flags)), flags)
	}
	assert.Contains(t, readFile(t, exportGGUF(t, adapter, "--format safetensors"))[:40], `{"__metadata__"`)

	merged := t.TempDir()
	succeed(t, with("export --merge", adapter, "--out", merged))
	assert.True(t, want == readFile(t, exportGGUF(t, merged, "")))

	for _, flags := range []string{"--precision q8_0", "--merge --precision q8_0", "--format ggml", "--shard-size 1GB", "--modelfile m", "--merge --out a.safetensors"} {
		fail(t, statusUsage, with("export "+flags, adapter))
	}
}

func TestGGUFReplacesNothingUnasked(t *testing.T) {
	t.Parallel()
	adapter, base := tinyAdapter(t, "llama")
	out := filepath.Dir(saved(t, "model.gguf", "mine"))
	export := with("export --format gguf", adapter, "--out", out)
	assertRefused(t, out, "pass --overwrite", export)
	assertRefused(t, out, "--modelfile: ", with("export", adapter, "--out", filepath.Join(out, "b.gguf"), "--modelfile", filepath.Join(out, "model.gguf")))
	assertRefused(t, out, "the GGUF file itself", append(export, "--overwrite", "--modelfile", filepath.Join(out, "model.gguf")))
	assertRefused(t, base, "part of the model", with("export --format gguf --overwrite", adapter, "--out", filepath.Join(base, "model.safetensors")))
	succeed(t, append(export, "--overwrite"))
	assert.True(t, strings.HasPrefix(readFile(t, out, "model.gguf"), "GGUF"))
}

func TestWhatLlamaCppWouldComputeDifferentlyIsRefused(t *testing.T) {
	t.Parallel()
	changed := func(name, before, after string) string {
		return damagedCopy(t, tinyModel(t, name), replace("config.json", before, after))
	}
	withStops := func(text string) string {
		dir := tinyModel(t, "llama")
		writeFile(t, filepath.Join(dir, "generation_config.json"), text)
		return dir
	}
	for want, dir := range map[string]string{
		"activation_function relu":          changed("gpt2", "gelu_new", "relu"),
		"qwen3 with attention_bias":         changed("qwen3", `"attention_bias": false`, `"attention_bias": true`),
		"qwen3 with the rope_type llama3":   changed("qwen3", `"default"`, `"llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4`),
		"300 tokens and the model only 200": changed("llama", `"vocab_size": 300`, `"vocab_size": 200`),
		"Digits and add_prefix_space":       withTokenizer(t, "prefixspace", ""),
		"splits and no byte_fallback":       withTokenizer(t, "metaspace", ""),
		"has no end token":                  damagedCopy(t, withTokenizer(t, "bytelevel", ""), replace("config.json", "{", `{"eos_token_id": null, `)),
		"has no tokenizer.json":             damagedCopy(t, tinyModel(t, "llama"), remove("tokenizer.json")),
		"has 7 stop tokens":                 withStops(`{"eos_token_id": [3, 4, 5, 6, 7]}`),
		"json: its eos_token_id must be":    withStops(`{"eos_token_id": "</s>"}`),
		"is not a language model":           programsCheckpoint(t),
	} {
		out := t.TempDir()
		assertRefused(t, out, want, with("export --format gguf", dir, "--out", out))
	}
}

func TestTextThatLlamaCppReadsDifferentlyIsWarnedOf(t *testing.T) {
	t.Parallel()
	for want, dir := range map[string]string{
		"form NFC":               withTokenizer(t, "qwen", ""),
		`beside ["<left>"`:       withTokenizer(t, "llama2", ""),
		"follows an added token": withTokenizer(t, "mistral", ""),
		"so that chats keep":     chatModel(t, "mistral", "brackets"),
		"leaves out the token":   chatModel(t, "llama3", ""),
		"ends its turns":         withTokenizer(t, "bytelevel", `"chat_template": "{% include 'a' %}"`),
	} {
		assert.Regexp(t, "Warning: .*"+regexp.QuoteMeta(want), succeed(t, with("export --format gguf", dir, "--out", t.TempDir())))
	}
	assert.NotContains(t, succeed(t, with("export --format gguf", chatModel(t, "llama3", "headers"), "--out", t.TempDir())), "Warning")
}

func TestAModelfilePromptsAsTrainingDid(t *testing.T) {
	t.Parallel()
	for name, style := range map[string]string{"headers": "llama3", "thoughts": "qwen", "": "bytelevel"} {
		dir, out := chatModel(t, style, name), t.TempDir()
		succeed(t, with("export --format gguf", dir, "--out", out, "--modelfile", out))
		parts := strings.Split(readFile(t, out, "Modelfile"), `"""`)
		require.Len(t, parts, 3)
		assert.Equal(t, "FROM \"./model.gguf\"\nTEMPLATE ", parts[0])
		tok, err := tokenizer.LoadAsTransformers(dir)
		require.NoError(t, err)

		for system, messages := range map[string][]map[string]any{"": longChat[1:2], "Be brief.": longChat} {
			var turns []map[string]any
			for _, m := range messages {
				turns = append(turns, map[string]any{"Role": m["role"], "Content": m["content"]})
			}
			var text strings.Builder
			require.NoError(t, template.Must(template.New("").Parse(parts[1])).Execute(&text, map[string]any{"System": system, "Messages": turns}))
			ids, err := tok.Encode(text.String())
			require.NoError(t, err)
			assert.Equal(t, promptOf(t, dir, messages), append(tok.Prefix(), ids...), name)
		}
	}
	out := t.TempDir()
	numbered := withTokenizer(t, "bytelevel", `"chat_template": "{% for m in messages %}{{ loop.index }}{{ m.content }}{% endfor %}"`)
	assertRefused(t, out, "every turn alike", with("export --format gguf", numbered, "--out", out, "--modelfile", out))
}
