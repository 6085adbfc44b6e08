package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEvaluateRepeatsARunsLoss(t *testing.T) {
	t.Parallel()
	model, data, held := tinyModel(t, "qwen3"), saved(t, "a.txt", prose(1, 20)), saved(t, "b.jsonl", completions(2, 7))
	for _, flags := range []string{"", "--lora-rank 2"} {
		r := tune(t, model, data, flags+" --steps 2 --eval-data", held)
		for dir, loss := range map[string]float64{model: r.evalLosses()[0], r.dir: r.number("eval_loss")} {
			for _, split := range []string{"--batch 4", "--batch 1 --ranks 3", "--batch 100 --ranks 2"} {
				var got, perplexity, tokens float64
				printed := succeed(t, with("evaluate --seq 24 "+split, "--model", dir, "--data", held))
				_, scores, _ := strings.Cut(printed, "\n")
				_, err := fmt.Sscanf(scores, "eval_loss %f over %f tokens\nperplexity %f\n", &got, &tokens, &perplexity)
				require.NoError(t, err, printed)
				assert.InDelta(t, loss, got, 6e-5, "to the four places that are printed")
				assert.InEpsilon(t, math.Exp(loss), perplexity, 1e-3)
				assert.InDelta(t, r.summary["eval_data"].(map[string]any)["predicted"], tokens, 0)
			}
		}
	}
}

// spelt writes ids as the tokenizer of numbered does.
func spelt(ids ...int) (text string) {
	for _, id := range ids {
		text += fmt.Sprintf("<%d>", id)
	}
	return text
}

// numbered gives a model's folder a tokenizer in which a text can spell any ids, and an end token.
func numbered(t *testing.T, dir string, end int) string {
	t.Helper()
	var added []map[string]any
	vocab := map[string]int{}
	for id := range 300 {
		added, vocab[spelt(id)] = append(added, map[string]any{"id": id, "content": spelt(id), "normalized": false}), id
	}
	file, err := json.Marshal(map[string]any{
		"added_tokens": added, "model": map[string]any{"type": "BPE", "vocab": vocab, "merges": []string{}},
		"pre_tokenizer": map[string]any{"type": "ByteLevel", "add_prefix_space": false}, "decoder": map[string]any{"type": "ByteLevel"},
	})
	require.NoError(t, err)
	writeFile(t, filepath.Join(dir, "tokenizer.json"), string(file))
	writeFile(t, filepath.Join(dir, "tokenizer_config.json"), fmt.Sprintf(`{"eos_token": %q}`, spelt(end)))
	return dir
}

// A greedy is what transformers adds to a prompt.
type greedy struct{ Prompt, Completion []int }

func greedyOf(t *testing.T, dir string) (g greedy) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(readFile(t, dir, "expected.json")), &g))
	return g
}

func TestCompletesAsTransformersDoes(t *testing.T) {
	t.Parallel()
	adapter, _ := tinyAdapter(t, "llama")
	for _, dir := range []string{tinyModel(t, "gpt2"), tinyModel(t, "llama-shards"), tinyModel(t, "qwen3"), adapter} {
		g := greedyOf(t, numbered(t, dir, 0))
		for _, ranks := range []string{"1", "3"} {
			printed := succeed(t, with("evaluate --max-tokens 8 --ranks "+ranks, "--model", dir, "--prompt", spelt(g.Prompt...)))
			assert.Equal(t, spelt(g.Prompt...)+spelt(g.Completion...)+"\n", printed)
		}
	}
}

func TestWhereACompletionStops(t *testing.T) {
	t.Parallel()
	dir := numbered(t, tinyModel(t, "qwen3"), 0)
	g := greedyOf(t, dir)
	complete := func(prompt []int) []string { return with("evaluate --model", dir, "--prompt", spelt(prompt...)) }
	upTo := func(n int) string { return spelt(g.Prompt...) + spelt(g.Completion[:n]...) + "\n" }

	assert.Equal(t, 65, strings.Count(succeed(t, complete(make([]int, 60))), "<"), "after the model's last position")
	assert.Contains(t, fail(t, statusFailed, complete(make([]int, 65))), "--prompt has 65 tokens, and the model takes 64")
	numbered(t, dir, g.Completion[4])
	assert.Equal(t, upTo(4), succeed(t, complete(g.Prompt)), "at the tokenizer's end token")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), fmt.Appendf(nil, `{"eos_token_id": %d}`, g.Completion[1]), 0o600))
	assert.Equal(t, upTo(1), succeed(t, complete(g.Prompt)), "at generation_config.json's")
	replace("config.json", `"eos_token_id": 2`, fmt.Sprintf(`"eos_token_id": [2, %d]`, g.Completion[0]))(t, dir)
	assert.Equal(t, upTo(0), succeed(t, complete(g.Prompt)), "at any of the config's")
}

func TestLearnsToChat(t *testing.T) {
	t.Parallel()
	const row = `{"messages": [{"role": "user", "content": %q}, {"role": "assistant", "content": %q}]}` + "\n"
	data := saved(t, "a.jsonl", fmt.Sprintf(row+row, "Wet?", "rain", "Dry?", "sun"))
	r := tuneAndStop(t, tinyModel(t, "llama"), data, "--seq 32 --epochs 60 --lr 2e-2")
	assert.Equal(t, "Wet?\n\nrain\n", succeed(t, with("evaluate --chat --prompt Wet? --model", r.dir)))
	assert.Equal(t, "Dry?\n\nsun\n", succeed(t, with("evaluate --chat --prompt Dry? --model", r.dir)))
}

func TestEvaluateAtTheLeastBudget(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	args := with("evaluate --prompt rain --max-tokens 2 --batch 2", "--model", generated(t, widerLlama),
		"--data", saved(t, "a.jsonl", completions(1, 3)), "--offload-dir", scratch)
	want, least := succeed(t, args), leastKiB(t, args)
	trace := filepath.Join(t.TempDir(), "trace.json")
	assert.Equal(t, want, succeed(t, append(args, "--memory", fmt.Sprint(least, "KiB"), "--trace", trace)))
	assert.Contains(t, readFile(t, trace), `"transfer"`)
	assert.Empty(t, snapshot(t, scratch))
}

// pieces records each write.
type pieces []string

func (p *pieces) Write(text []byte) (int, error) {
	*p = append(*p, string(text))
	return len(text), nil
}

func TestACompletionIsPrintedAsItIsMade(t *testing.T) {
	t.Parallel()
	dir := numbered(t, tinyModel(t, "qwen3"), 0)
	g := greedyOf(t, dir)
	var printed pieces
	require.Zero(t, runUnder(t.Context(), nil, with("evaluate --max-tokens 3 --model", dir, "--prompt", spelt(g.Prompt...)), &printed, io.Discard))
	assert.Equal(t, pieces{spelt(g.Prompt...), spelt(g.Completion[0]), spelt(g.Completion[1]), spelt(g.Completion[2]), "", "\n"}, printed)
}

func TestSamplingFollowsTheSeed(t *testing.T) {
	t.Parallel()
	dir := tinyModel(t, "llama")
	complete := func(flags string) string {
		return succeed(t, with("evaluate --max-tokens 20 --prompt a "+flags, "--model", dir))
	}
	drawn := complete("--temperature 1")
	assert.True(t, utf8.ValidString(drawn), "no character is cut between tokens")
	assert.Equal(t, drawn, complete("--temperature 1 --seed 0 --ranks 2"))
	assert.NotEqual(t, drawn, complete("--temperature 1 --seed 1"))
	assert.NotEqual(t, drawn, complete(""))
	assert.Equal(t, complete(""), complete("--temperature 1e-9"))
}

func TestAPromptLongerThanOnePassGivesTheSameCompletion(t *testing.T) {
	t.Parallel()
	dir, prompt := numbered(t, generated(t, longLlama), 0), slices.Repeat([]int{3, 4, 5, 6, 7}, 51)
	complete := func(text string, n int) string {
		return strings.TrimSpace(succeed(t, with(fmt.Sprint("evaluate --max-tokens ", n), "--model", dir, "--prompt", text)))
	}
	whole := complete(spelt(prompt...), 8)
	assert.Equal(t, whole, complete(complete(spelt(prompt...), 4), 4))
	assert.Equal(t, len(prompt)+8, strings.Count(whole, "<"))
}

func TestASystemMessageGoesBeforeThePrompt(t *testing.T) {
	t.Parallel()
	const row = `{"messages": [{"role": "system", "content": %q}, {"role": "user", "content": "Sky?"}, {"role": "assistant", "content": %q}]}` + "\n"
	r := tuneAndStop(t, tinyModel(t, "llama"), saved(t, "a.jsonl", fmt.Sprintf(row+row, "Wet", "rain", "Dry", "sun")), "--seq 48 --epochs 150 --lr 1e-2")
	assert.Equal(t, "Sky?\n\nrain\n", succeed(t, with("evaluate --chat --system Wet --prompt Sky? --model", r.dir)))
	assert.Equal(t, "Sky?\n\nsun\n", succeed(t, with("evaluate --chat --system Dry --prompt Sky? --model", r.dir)))
}
