package main

import (
	"encoding/json"
	"fmt"
	"image/png"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
)

func TestFinetuneLearnsAndWritesItsResults(t *testing.T) {
	t.Parallel()
	model, data, held := tinyModel(t, "gpt2"), saved(t, "a.txt", prose(1, 40)), saved(t, "b.txt", prose(2, 10))
	r := tune(t, model, data, "--epochs 4 --steps 12 --eval-every 4 --eval-data", held)

	assert.Equal(t, []string{
		"README.md", "config.json", "metrics.jsonl", "model.safetensors", "report.png", "summary.json", "tokenizer.json", "tokenizer_config.json",
	}, slices.Sorted(maps.Keys(snapshot(t, r.dir))))
	assert.JSONEq(t, readFile(t, model, "config.json"), readFile(t, r.dir, "config.json"))
	assert.Equal(t, readFile(t, model, "tokenizer.json"), readFile(t, r.dir, "tokenizer.json"))
	_, err := png.DecodeConfig(strings.NewReader(readFile(t, r.dir, "report.png")))
	require.NoError(t, err)

	require.Len(t, r.metrics, 12)
	for i, step := range r.metrics {
		assert.Subset(t, step, map[string]any{"step": float64(i + 1), "lr": 1e-2, "skipped": false})
		assert.NotContains(t, step, "accuracy")
		for _, field := range []string{"loss", "grad_norm", "seconds", "tokens"} {
			assert.Positive(t, step[field], field)
		}
	}
	assert.InDelta(t, 4*23, r.metrics[1]["tokens"], 0, "a window's first token is not predicted")
	assert.Less(t, r.metrics[11]["loss"], 0.7*r.metrics[0]["loss"].(float64))

	losses := r.evalLosses()
	require.Len(t, losses, 4, "before, after steps 4 and 8, and once at the end")
	assert.IsDecreasing(t, losses)
	assert.Equal(t, []any{nil, nil, nil, losses[1], nil, nil, nil, losses[2]}, r.column("eval_loss")[:8])
	assert.Contains(t, r.printed, fmt.Sprintf("%.4f, from %.4f\n", losses[3], losses[0]))
	assert.Subset(t, r.summary, map[string]any{"eval_loss": losses[3], "steps": 12.0})
	assert.Subset(t, r.summary["settings"], map[string]any{"model": model, "seq": 24.0, "optimizer": "adamw", "weight_decay": 0.01, "clip": 1.0})
	assert.Positive(t, r.summary["peak_bytes"].(map[string]any)["host"])
	assert.NotContains(t, readFile(t, r.dir, "summary.json"), "accuracy")
	assert.NotContains(t, r.printed, "accuracy")

	unscored := tune(t, model, data, "--epochs 4 --steps 12")
	assert.True(t, r.sameBits(unscored), "scoring changes nothing")
	assert.NotContains(t, unscored.summary, "eval_loss")
}

func TestTuningDoesNotDependOnTheSplit(t *testing.T) {
	t.Parallel()
	// At 6 samples a step, an epoch's last step has one, and leaves the other ranks empty.
	model, data := tinyModel(t, "llama-gqa"), saved(t, "a.jsonl", completions(1, 13))
	split := func(flags string) results { return tuneAndStop(t, model, data, "--epochs 2 "+flags) }
	whole := split("--batch 6")
	require.Len(t, whole.metrics, 6)
	for _, flags := range []string{"--batch 1 --accumulate 6", "--batch 2 --ranks 3", "--batch 1 --ranks 2 --accumulate 3 --stage 1"} {
		r := split(flags)
		assert.Equal(t, whole.column("tokens"), r.column("tokens"), flags)
		for _, field := range []string{"loss", "grad_norm"} {
			assert.InEpsilonSlice(t, whole.column(field), r.column(field), 1e-4, "%s with %s", field, flags)
		}
	}
}

func TestEveryTuningFlagHasAnEffect(t *testing.T) {
	t.Parallel()
	rows := strings.NewReplacer("prompt", "text", "completion", "body").Replace(completions(1, 40))
	model, data := tinyModel(t, "gpt2"), saved(t, "a.jsonl", rows)
	seen := map[string]string{}
	for _, flags := range []string{
		"", "--seq 12", "--text-field body", "--in-order", "--seed 1", "--freeze wpe", "--dropout 0.1", "--in-order --dropout 0.1",
		"--in-order --dropout 0.1 --seed 1", "--lora-rank 2", "--lora-rank 3", "--lora-rank 2 --lora-alpha 8", "--lora-rank 2 --lora-targets c_fc",
	} {
		weights := tuneAndStop(t, model, data, "--steps 2 "+flags).weights
		other, same := seen[weights]
		assert.False(t, same, "%q gives the weights of %q", flags, other)
		seen[weights] = flags
	}
}

// tensors returns the bytes of each tensor in a safetensors file.
func tensors(t *testing.T, file string) map[string]string {
	t.Helper()
	_, err := safetensors.NewFolder("weights", strings.NewReader(file), int64(len(file)))
	require.NoError(t, err)
	var header map[string]struct {
		Offsets [2]int `json:"data_offsets"`
	}
	require.NoError(t, json.NewDecoder(strings.NewReader(file[8:])).Decode(&header))
	delete(header, "__metadata__")
	size, all := 0, map[string]string{}
	for _, entry := range header {
		size = max(size, entry.Offsets[1])
	}
	for name, entry := range header {
		all[name] = file[len(file)-size:][entry.Offsets[0]:entry.Offsets[1]]
	}
	return all
}

func TestFreezeKeepsBits(t *testing.T) {
	t.Parallel()
	model, data := tinyModel(t, "gpt2"), saved(t, "a.txt", prose(1, 20))
	before := tensors(t, readFile(t, model, "model.safetensors"))
	for _, flags := range []string{"", "--ranks 2 --precision bfloat16"} {
		after := tensors(t, tuneAndStop(t, model, data, "--steps 2 --freeze wte --freeze *.0.mlp.* "+flags).weights)
		require.Len(t, after, len(before))
		for name := range before {
			frozen := strings.Contains(name, "wte") || strings.Contains(name, ".0.mlp.")
			assert.Equal(t, frozen, before[name] == after[name], "%s with %q", name, flags)
		}
	}
}

func TestTrainsFurtherFromItsResults(t *testing.T) {
	t.Parallel()
	model, data := tinyModel(t, "llama"), saved(t, "a.txt", prose(1, 20))
	before := snapshot(t, model)
	for flags, config := range map[string]string{"": "config.json", "--lora-rank 2 --lora-alpha 6 --lora-targets q_proj,down_proj": "adapter_config.json"} {
		first := tune(t, model, data, flags+" --steps 2 --eval-data", data)
		second := tune(t, first.dir, data, "--steps 2 --eval-data", data)
		assert.InDelta(t, first.summary["eval_loss"], second.evalLosses()[0], 0, flags)
		assert.Less(t, second.summary["eval_loss"], first.summary["eval_loss"], flags)
		assert.JSONEq(t, readFile(t, first.dir, config), readFile(t, second.dir, config))
		assert.ElementsMatch(t, slices.Collect(maps.Keys(snapshot(t, first.dir))), slices.Collect(maps.Keys(snapshot(t, second.dir))))
		assert.Len(t, snapshot(t, second.dir), 8, "an adapter's files stand in for a model's")
	}
	assert.Equal(t, before, snapshot(t, model))
}

func TestFileAsPeopleSaveItTrainsAsTheCleanOne(t *testing.T) {
	t.Parallel()
	model := tinyModel(t, "gpt2")
	for _, c := range []struct{ name, clean, lineEnd string }{
		{"a.txt", prose(1, 20), "\r\n"}, // A blank line is part of a text.
		{"a.jsonl", completions(1, 8), "\r\n \r\n\n"},
	} {
		messy := "\uFEFF" + strings.ReplaceAll(c.clean, "\n", c.lineEnd)
		assert.True(t, tuneAndStop(t, model, saved(t, c.name, c.clean), "").sameBits(tuneAndStop(t, model, saved(t, c.name, messy), "")), c.name)
	}
}

func TestLongExamplesAreCounted(t *testing.T) {
	t.Parallel()
	const row = `{"prompt": "%s", "completion": "%s"}` + "\n" // Each of these letters is a token.
	long := strings.Repeat("x", 30)
	data := saved(t, "a.jsonl", fmt.Sprintf(row+row+row, "x", "yy", "xxxx", long, long, "y"))
	r := tune(t, tinyModel(t, "gpt2"), data, "")
	assert.Subset(t, r.summary["data"], map[string]any{"rows": 3.0, "truncated": 1.0, "dropped": 1.0})
	assert.Equal(t, []any{3.0 + 20}, r.column("tokens"))
	assert.Contains(t, r.printed, "1 truncated, and 1 left out")
}

func TestOneIsCountedInTheSingular(t *testing.T) {
	t.Parallel()
	model := tinyModel(t, "llama")
	for data, want := range map[string]string{
		saved(t, "a.txt", prose(1, 40)):          `: \d+ samples with \d+ tokens, from 1 document\.`,
		saved(t, "b.jsonl", completions(1, 1)):   `: 1 sample with \d+ tokens, from 1 prompt with its completion\.`,
		saved(t, "c.jsonl", completions(1, 2)):   `: 2 samples with \d+ tokens, from 2 prompts with completions\.`,
		saved(t, "d.jsonl", conversations(1, 1)): `: 1 sample with \d+ tokens, from 1 conversation\.`,
	} {
		assert.Regexp(t, want, succeed(t, with("evaluate --seq 64 --model", model, "--data", data)))
	}
	one := saved(t, "a.jsonl", completions(1, 1))
	printed := succeed(t, tuning(model, one, t.TempDir(), "--seq 64 --steps 1 --eval-data", one))
	assert.Contains(t, printed, ": 1 sample, 1 step of")
	assert.Contains(t, printed, "after 1 step\n")
}
