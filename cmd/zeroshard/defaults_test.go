package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

// untuned returns a course with no flag for the rate, the schedule or the epochs.
func untuned(model, data string) course {
	return course{in: func(out, flags string) []string {
		return append(with("finetune --seq 24", "--model", model, "--data", data, "--out", out), with(flags)...)
	}}
}

func TestAnAdapterHasDefaultsOfItsOwn(t *testing.T) {
	t.Parallel()
	model, data := generated(t, widerLlama), saved(t, "a.jsonl", completions(1, 60))
	settings := func(lr float64, schedule string, epochs float64) map[string]any {
		return map[string]any{"lr": lr, "schedule": schedule, "epochs": epochs, "warmup": 0.0}
	}
	c := untuned(model, data)
	first := c.finished(t, t.TempDir(), "--steps 1 --lora-rank 16")
	assert.Contains(t, first.printed, "--lr 0.0016 --schedule linear --epochs 4\n")
	assert.Subset(t, first.summary["settings"], settings(0.0016, "linear", 4))
	assert.Equal(t, []any{0.0016}, first.column("lr"))
	assert.Subset(t, untuned(first.dir, data).finished(t, t.TempDir(), "--steps 1").summary["settings"], settings(0.0016, "linear", 4))

	for flags, want := range map[string]map[string]any{
		"": settings(1e-4, "constant", 1),
		"--lora-rank 4 --lora-alpha 64 --batch 2 --lr-min 1e-5":  settings(0.00078, "linear", 1),
		"--lora-rank 4 --lr 1e-4 --schedule constant --epochs 1": settings(1e-4, "constant", 1),
	} {
		assert.Subset(t, c.finished(t, t.TempDir(), "--steps 1 "+flags).summary["settings"], want, flags)
	}
	for data, epochs := range map[string]float64{saved(t, "b.jsonl", completions(1, 2)): 10, saved(t, "c.txt", prose(1, 10)): 3} {
		r := untuned(tinyModel(t, "llama"), data).finished(t, t.TempDir(), "--steps 1 --lora-rank 2")
		assert.Subset(t, r.summary["settings"], settings(3e-3, "linear", epochs))
	}
	assert.Contains(t, fail(t, statusFailed, c.in(t.TempDir(), "--lora-rank 16 --lr-min 2e-3")), "above this model's default --lr of 0.0016")
}

func TestAResumedRunKeepsTheDefaultsThatItBeganWith(t *testing.T) {
	t.Parallel()
	c, out := untuned(tinyModel(t, "llama"), saved(t, "a.jsonl", completions(1, 60))), t.TempDir()
	c.finished(t, out, "--lora-rank 2 --resume --steps 2")
	r := c.finished(t, out, "--resume --steps 3 --batch 60")
	assert.Subset(t, r.summary["settings"], map[string]any{"epochs": 4.0, "schedule": "linear"})

	// The first release had other defaults, and saved no flags.
	const released = "--lora-rank 2 --lr 1e-4 --schedule constant --epochs 1 --resume"
	out = restated(t, c.finished(t, t.TempDir(), released+" --steps 2").dir, func(state map[string]any) { delete(state, "flags") })
	r = c.finished(t, out, "--lora-rank 2 --resume")
	assert.NotContains(t, r.printed, "is now")
	assertSameSteps(t, c.finished(t, t.TempDir(), released), r)
}

func TestTheDefaultsTeachTheSampleFormat(t *testing.T) {
	if os.Getenv("ZEROSHARD_PYTHON") == "" {
		t.Skip("ZEROSHARD_PYTHON is not set, which turns on the tests with models from the hub")
	}
	out := filepath.Join(t.TempDir(), "mine")
	succeed(t, with("finetune --model HuggingFaceTB/SmolLM2-135M-Instruct --data ../../examples/chats/train.jsonl --lora-rank 16 --out", out))
	assert.Contains(t, succeed(t, with("evaluate --chat --model", out, "--prompt", "Can Anna feed the fish on Tuesday?")),
		"TASK: feed the fish | WHO: Anna | WHEN: Tuesday\n")
}
