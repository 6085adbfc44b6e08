package main

import (
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func names(t *testing.T, dir string) []string {
	t.Helper()
	return slices.Sorted(maps.Keys(snapshot(t, dir)))
}

func TestAMergedModelScoresAsItsAdapterDoes(t *testing.T) {
	t.Parallel()
	data := saved(t, "a.txt", prose(1, 20))
	score := func(model string) string {
		_, loss, _ := strings.Cut(succeed(t, with("evaluate --seq 24 --data", data, "--model", model)), "eval_loss")
		return strings.Fields(loss)[0]
	}
	for _, name := range []string{"gpt2", "llama"} {
		adapter, base := tinyAdapter(t, name)
		require.NotEqual(t, score(base), score(adapter))
		for _, flags := range []string{"", "--shard-size 20KiB"} {
			out := filepath.Join(t.TempDir(), "new", "merged")
			succeed(t, with("export --merge "+flags, adapter, "--out", out))
			assert.Equal(t, score(adapter), score(out), "%s %s", name, flags)
		}
	}
}

func TestAStoppedRunMergesFromItsCheckpoint(t *testing.T) {
	t.Parallel()
	merged := func(dir string) string {
		out := t.TempDir()
		succeed(t, with("export --merge", dir, "--out", out))
		return readFile(t, out, "model.safetensors")
	}
	for file, flags := range map[string]string{"adapter_model.safetensors": "--lora-rank 2", "model.safetensors": ""} {
		model := tinyModel(t, "gpt2")
		run := tuningOn(model, saved(t, "a.txt", prose(1, 20)), "--seq 8 --ranks 2 "+flags, "2").unfinished(t, t.TempDir(), "--steps 2 --save-every 2").dir
		want := merged(damagedCopy(t, run, remove("checkpoint/manifest.json")))
		assert.False(t, want == merged(model))

		writeFile(t, filepath.Join(run, file), "of an earlier step")
		assert.True(t, want == merged(run), flags)
		assert.True(t, want == merged(filepath.Join(run, "checkpoint")), flags)

		writeFile(t, filepath.Join(run, "summary.json"), "{}")
		assert.Contains(t, fail(t, statusFailed, with("export --merge", run, "--out", t.TempDir())), file, "a finished run gives its results")
	}
}

func TestAMergeReplacesOnlyAModelAndOnlyIfAsked(t *testing.T) {
	t.Parallel()
	adapter, base := tinyAdapter(t, "llama")
	writeFile(t, filepath.Join(base, "generation_config.json"), "{}")
	out := filepath.Dir(saved(t, "notes.txt", "mine"))
	export := with("export --merge", adapter, "--out", out)
	succeed(t, append(export, "--shard-size", "40KiB"))
	assert.Equal(t, []string{
		"README.md", "config.json", "generation_config.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
		"model.safetensors.index.json", "notes.txt", "tokenizer.json", "tokenizer_config.json",
	}, names(t, out))
	assert.Contains(t, readFile(t, out, "README.md"), "library_name: transformers")
	assertRefused(t, out, "pass --overwrite", export)
	for _, own := range []string{adapter, base} {
		assertRefused(t, own, "choose another --out", with("export --merge --overwrite", adapter, "--out", own))
	}

	before := snapshot(t, out)
	stopped, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, statusFailed, run(stopped, append(export, "--overwrite"), io.Discard, io.Discard))
	assert.True(t, maps.Equal(before, snapshot(t, out)))

	writeFile(t, filepath.Join(out, "README.md"), "mine")
	require.NoError(t, os.Remove(filepath.Join(base, "generation_config.json")))
	succeed(t, append(export, with("--overwrite --precision bfloat16")...))
	assert.Equal(t, []string{"README.md", "config.json", "model.safetensors", "notes.txt", "tokenizer.json", "tokenizer_config.json"}, names(t, out))
	assert.Equal(t, "mine", readFile(t, out, "README.md"))
	assert.Contains(t, readFile(t, out, "config.json"), `"dtype":"bfloat16"`)
}

func TestAMergeThatFailsLeavesNothing(t *testing.T) {
	t.Parallel()
	adapter, _ := tinyAdapter(t, "llama")
	huge := damagedCopy(t, adapter, replace("adapter_config.json", `"r": 4`, `"r": 4, "lora_alpha": 1e9`))
	for _, flags := range []string{"--merge --precision float16", "--format gguf --precision float16"} {
		out := t.TempDir()
		assertRefused(t, out, "choose a --precision with more range", with("export "+flags, huge, "--out", filepath.Join(out, "new")))
	}
}

// This test changes the environment, and so cannot be parallel.
func TestAModelOnTheHubIsRefusedBeforeItsDownload(t *testing.T) {
	downloads := publish(t, withTokenizer(t, "prefixspace", ""))
	out := t.TempDir()
	assertRefused(t, out, "llama.cpp has no", with("export --format gguf owner/model --out", out))
	assert.Zero(t, downloads.Load())
	succeed(t, with("export --merge owner/model --out", out))
	assert.FileExists(t, filepath.Join(out, "model.safetensors"))

	card := readFile(t, tune(t, "owner/model", saved(t, "a`b.txt", prose(1, 20)), "--steps 1 --lora-rank 2").dir, "README.md")
	assert.Regexp(t, "^---\nlibrary_name: peft\n(.+\n)+base_model: \"owner/model\"\n---\n", card)
	assert.Contains(t, card, "- Data: `a\\x60b.txt`\n")
}
