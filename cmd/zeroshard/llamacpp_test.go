package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/model/chat"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/tokenizer"
)

const smolLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

// A continuation is a job for scripts/export_reference.py, and its answer.
type continuation struct {
	Model, Merged string
	Prompt        []int32
	Tokens        int

	shardSize string // small enough to need several files
	want      struct {
		Tokens      []int32
		LogProbs    []float64
		MergedError float64
	}
}

// continueInPython merges each job's model, and checks that transformers computes the same with it. It fills in what is wanted.
func continueInPython(t *testing.T, jobs ...*continuation) {
	t.Helper()
	var answers []any
	for _, job := range jobs {
		job.Merged, answers = t.TempDir(), append(answers, &job.want)
		succeed(t, with("export --merge --shard-size", job.shardSize, job.Model, "--out", job.Merged))
		require.FileExists(t, filepath.Join(job.Merged, "model.safetensors.index.json"))
	}
	input, err := json.Marshal(jobs)
	require.NoError(t, err)
	var complaints strings.Builder
	command := exec.CommandContext(t.Context(), os.Getenv("ZEROSHARD_PYTHON"), "../../scripts/export_reference.py")
	command.Stdin, command.Stderr = strings.NewReader(string(input)), &complaints
	printed, err := command.Output()
	require.NoError(t, err, "%s", &complaints)
	require.NoError(t, json.Unmarshal(printed, &answers))
	for _, job := range jobs {
		require.Len(t, job.want.Tokens, job.Tokens)
		assert.Less(t, job.want.MergedError, 1e-5, job.Model)
	}
}

// check has llama.cpp make the same greedy choices, with about the same confidence.
func (c *continuation) check(t *testing.T, s llamaServer, within float64) {
	t.Helper()
	for i, want := range c.want.Tokens {
		got, logProb := s.next(slices.Concat(c.Prompt, c.want.Tokens[:i]))
		assert.Equal(t, want, got, "token %d", i)
		assert.InDelta(t, c.want.LogProbs[i], logProb, within, "token %d", i)
	}
}

func needJudges(t *testing.T) {
	t.Helper()
	if llamaProgram(t, "llama-server"); os.Getenv("ZEROSHARD_PYTHON") == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a python with transformers and peft")
	}
}

func TestEveryArchitectureContinuesInLlamaCppAsInTransformers(t *testing.T) {
	t.Parallel()
	needJudges(t)
	models := map[string]string{}
	for name := range strings.FieldsSeq("gpt2 gpt2-options llama llama-bias llama-gqa llama-bfloat16 llama-shards llama3 mistral qwen2 qwen3") {
		models[name] = tinyModel(t, name)
	}
	models["gpt2 with LoRA"], _ = tinyAdapter(t, "gpt2")
	models["llama with rsLoRA"], _ = tinyAdapter(t, "llama")
	models["gpt2 unscaled"] = damagedCopy(t, models["gpt2"], replace("config.json", `"scale_attn_weights": true`, `"scale_attn_weights": false`))
	models["qwen2 with scaled rope"] = damagedCopy(t, models["qwen2"], replace("config.json", `"rope_type": "default"`,
		`"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 16`))
	jobs := map[string]*continuation{}
	for name, dir := range models {
		jobs[name] = &continuation{Model: dir, Prompt: []int32{5, 80, 290, 33, 7, 150, 151, 12, 260, 99}, Tokens: 12, shardSize: "20KiB"}
	}
	continueInPython(t, slices.Collect(maps.Values(jobs))...)
	for name, job := range jobs {
		t.Run(name, func(t *testing.T) {
			within := 1e-4
			if strings.HasPrefix(name, "gpt2") { // Llama.cpp looks GELU up in a table of float16.
				within = 5e-3
			}
			job.check(t, serve(t, exportGGUF(t, job.Model, "")), within)
		})
	}
}

func TestARealAdapterAnswersInLlamaCppAsInPeft(t *testing.T) {
	t.Parallel()
	needJudges(t)
	const row = `{"messages": [{"role": "user", "content": "Fix %[1]s."}, {"role": "assistant", "content": "TICKET %[1]s"}]}` + "\n"
	var data strings.Builder
	for thing := range strings.FieldsSeq("printers phones doors lamps desks chairs") {
		fmt.Fprintf(&data, row, thing)
	}
	run := t.TempDir()
	succeed(t, with("finetune --lora-rank 8 --lora-alpha 8 --lr 3e-3 --batch 1 --epochs 1 --warmup 0", "--model", smolLM2, "--data", saved(t, "a.jsonl", data.String()), "--out", run))
	question := []map[string]any{{"role": "user", "content": "Fix windows."}}
	job := &continuation{Model: run, Prompt: promptOf(t, run, question), Tokens: 6, shardSize: "200MB"}
	continueInPython(t, job)

	exact := serve(t, exportGGUF(t, run, ""))
	job.check(t, exact, 1e-3)
	assert.Equal(t, job.Prompt, exact.prompt(question))
	sameIDs(t, exact, run, awkwardTexts(t))

	var answer struct {
		Choices []struct {
			Message struct{ Content string }
			Reason  string `json:"finish_reason"`
		}
	}
	serve(t, exportGGUF(t, run, "--precision q8_0")).post("/v1/chat/completions", map[string]any{"messages": question, "temperature": 0, "max_tokens": 20}, &answer)
	assert.Equal(t, "TICKET windows", answer.Choices[0].Message.Content)
	assert.Equal(t, "stop", answer.Choices[0].Reason)

	gpt2, err := hub.Resolve(t.Context(), "distilbert/distilgpt2", hub.Whole, nil)
	require.NoError(t, err)
	sameIDs(t, serve(t, exportGGUF(t, "distilbert/distilgpt2", "--precision float16")), gpt2, awkwardTexts(t))
}

func promptOf(t *testing.T, dir string, messages []map[string]any) []int32 {
	t.Helper()
	tok, err := tokenizer.LoadAsTransformers(dir)
	require.NoError(t, err)
	template, err := chat.Load(dir, tok)
	require.NoError(t, err)
	ids, err := template.Prompt(messages)
	require.NoError(t, err)
	return ids
}

// awkwardTexts are those of the tokenizers' own tests, but for the last, whose letters are newer than llama.cpp's tables.
func awkwardTexts(t *testing.T) []string {
	t.Helper()
	var fixture struct{ Texts []string }
	require.NoError(t, json.Unmarshal([]byte(readFile(t, tinyTokenizer, "../ids.json")), &fixture))
	return fixture.Texts[:len(fixture.Texts)-1]
}

func sameIDs(t *testing.T, s llamaServer, dir string, texts []string) {
	t.Helper()
	tok, err := tokenizer.LoadAsTransformers(dir)
	require.NoError(t, err)
	for _, text := range texts {
		ids, err := tok.Encode(text)
		require.NoError(t, err)
		assert.Equal(t, append(tok.Prefix(), ids...), s.tokenize(text), "%+q", text)
	}
}

func TestEveryTokenizerGivesOurIDsInLlamaCpp(t *testing.T) {
	t.Parallel()
	// The texts that are left out are of kinds that the export warns of, or have a NUL, which no token may have.
	has := func(parts ...string) func(string) bool {
		return func(text string) bool {
			return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains("^"+text, part) })
		}
	}
	const stripping, normalised, decomposed = "<left>", "\u1112\u1161\u11ab", "\u0301"
	for name, c := range map[string]struct {
		style, config string
		change        func(*testing.T, string)
		differs       func(string) bool
	}{
		"GPT-2":            {style: "bytelevel"},
		"SmolLM":           {style: "smollm"},
		"SmolLM as GPT-2":  {style: "smollm", config: `"tokenizer_class": "GPT2Tokenizer", "additional_special_tokens": ["whole"]`},
		"Llama 3":          {style: "llama3"},
		"Llama 3 merging":  {style: "llama3", change: replace("tokenizer.json", `"ignore_merges":true`, `"ignore_merges":false`)},
		"Qwen":             {style: "qwen", differs: has(stripping, decomposed)},
		"Llama 2":          {style: "llama2", differs: has(stripping, normalised, "\x00")},
		"Llama 2 unspaced": {style: "llama2", config: `"tokenizer_class": "LlamaTokenizer", "add_prefix_space": false`, differs: has(stripping, "\x00")},
		"Mistral":          {style: "mistral", differs: has(stripping, normalised, "\x00", "^ ", "^▁", "<|")},
	} {
		t.Run(name, func(t *testing.T) {
			dir, texts := withTokenizer(t, c.style, c.config), awkwardTexts(t)
			if c.change != nil {
				c.change(t, dir)
			}
			if c.differs != nil {
				texts = slices.DeleteFunc(texts, c.differs)
			}
			sameIDs(t, serve(t, exportGGUF(t, dir, "")), dir, texts)
		})
	}
}

func TestLlamaCppPromptsAChatAsTrainingDid(t *testing.T) {
	t.Parallel()
	for template, style := range map[string]string{"headers": "llama3", "thoughts": "qwen", "brackets": "mistral", "": "llama3"} {
		t.Run(template, func(t *testing.T) {
			dir := chatModel(t, style, template)
			s := serve(t, exportGGUF(t, dir, ""))
			for _, messages := range [][]map[string]any{longChat[1:2], longChat} {
				assert.Equal(t, promptOf(t, dir, messages), s.prompt(messages))
			}
		})
	}
}

func TestLlamaCppStopsAtEveryStopToken(t *testing.T) {
	t.Parallel()
	dir := withTokenizer(t, "bytelevel", `"eos_token": "<|im_start|>", "additional_special_tokens": ["<turn>", "<other>"],
		"chat_template": "{% for m in messages %}{{ m.role }}: {{ m.content }} <turn>{% endfor %}"`)
	writeFile(t, filepath.Join(dir, "generation_config.json"), `{"eos_token_id": [70, 71, 72]}`)
	replace("config.json", "{", `{"eos_token_id": 73, `)(t, dir)
	s := serve(t, exportGGUF(t, dir, ""))
	for id, want := range map[int]bool{1: true, 300: true, 301: false, 70: true, 71: true, 72: true, 73: true, 74: false} {
		assert.Equal(t, want, s.stopsAt(id), id)
	}
}

func TestSmallerPrecisionsAreLlamaCppsOwn(t *testing.T) {
	t.Parallel()
	quantize := llamaProgram(t, "llama-quantize")
	// The rows of the second's MLP are no whole number of blocks, which llama-quantize treats in its own way.
	for _, config := range []string{
		`{"model_type": "llama", "vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}`,
		`{"model_type": "gpt2", "vocab_size": 300, "n_embd": 64, "n_inner": 40, "n_head": 2, "n_layer": 1, "eos_token_id": 0}`,
	} {
		dir := generated(t, config)
		exact, prompt := exportGGUF(t, dir, ""), []int32{5, 80, 290}
		_, want := serve(t, exact).next(prompt)
		for precision, name := range map[string]string{"float16": "F16", "bfloat16": "BF16", "q8_0": "Q8_0"} {
			ours := exportGGUF(t, dir, "--precision "+precision)
			_, got := serve(t, ours).next(prompt)
			assert.InDelta(t, want, got, 0.02, precision)
			assert.NotEqual(t, want, got, precision)
			if strings.Contains(config, "llama") {
				theirs := filepath.Join(t.TempDir(), "theirs.gguf")
				child(t, quantize, []string{"--pure", exact, theirs, name})
				assert.ElementsMatch(t, tensorHashes(t, theirs), tensorHashes(t, ours), precision)
			}
		}
	}
}

// tensorHashes returns each tensor's name with the hash of its bytes.
func tensorHashes(t *testing.T, file string) (hashes []string) {
	t.Helper()
	for line := range strings.Lines(string(child(t, llamaProgram(t, "llama-gguf-hash"), []string{"--xxh64", file}))) {
		if strings.Contains(line, file+":") {
			hashes = append(hashes, strings.Replace(line, file, "", 1))
		}
	}
	require.NotEmpty(t, hashes)
	return hashes
}
