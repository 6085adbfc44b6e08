package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// assertRefused checks that a command fails with some text, and leaves its folder alone.
func assertRefused(t *testing.T, out, want string, args []string) {
	t.Helper()
	before := snapshot(t, out)
	assert.Contains(t, fail(t, statusFailed, args), want)
	assert.True(t, assert.ObjectsAreEqual(before, snapshot(t, out)), "%v changed the folder", args)
}

func TestResumingAnotherTuningIsRefusedByName(t *testing.T) {
	t.Parallel()
	model, text, out := tinyModel(t, "gpt2"), completions(1, 8), t.TempDir()
	c := tuningOn(model, saved(t, "a.jsonl", text), "--lora-rank 2 --epochs 1 --resume", "2")
	c.unfinished(t, out, "")
	for flag := range strings.SplitSeq("--seed 1,--in-order,--optimizer adam,--seq 30,--lora-rank 3,--lora-alpha 9,--lora-targets c_fc,--freeze h.0,--keep-best", ",") {
		assertRefused(t, out, ": "+strings.Fields(flag)[0]+" was ", c.in(out, "--overwrite "+flag))
	}
	retrained := copyOf(t, model)
	weights := tuningOn(model, saved(t, "a.jsonl", text), "", "2").unfinished(t, t.TempDir(), "").weights
	writeFile(t, filepath.Join(retrained, "model.safetensors"), weights)
	assertRefused(t, out, ": --model was ", append(c.in(out, ""), "--model", retrained))
	assertRefused(t, out, ": --data was ", append(c.in(out, ""), "--data", saved(t, "a.jsonl", strings.Replace(text, "?", "!", 1))))
	assertRefused(t, out, `it was saved by "finetune", and this command is "adversarial"`, with("adversarial --resume --out", out))
	assertRefused(t, out, "pass --resume to continue", tuning(model, saved(t, "a.jsonl", text), out, ""))

	moved := tuningOn(copyOf(t, model), saved(t, "b.jsonl", strings.ReplaceAll(text, "\n", "\r\n")), "--lora-rank 2 --epochs 1 --resume", "2")
	assert.NotContains(t, moved.unfinished(t, out, "").printed, "is now", "paths do not matter")
}

func TestResumingAnotherAttackIsRefusedByName(t *testing.T) {
	t.Parallel()
	c, out := attacking(tiny.write(t), "--steps 1 --optimizer sgd --early-stop --resume"), t.TempDir()
	c.unfinished(t, out, "")
	for flags, want := range map[string]string{
		"--size 8": "--size", "--classes 5": "--classes", "--ema 0.9": "--ema", "--momentum 0": "--optimizer",
	} {
		assertRefused(t, out, ": "+want+" was ", c.in(out, flags))
	}
	more := tiny
	more.train++
	assertRefused(t, out, ": --data was ", append(c.in(out, ""), "--data", more.write(t)))

	require.NoError(t, os.RemoveAll(filepath.Join(out, "checkpoint")))
	assertRefused(t, out, "has no checkpoint to resume, and starting afresh would replace its model.safetensors", c.in(out, ""))
	assert.Contains(t, c.unfinished(t, out, "--overwrite").printed, "starts afresh")

	assert.Contains(t, fail(t, statusUsage, with("adversarial --resume")), "--out")
	assert.Contains(t, fail(t, statusUsage, with("adversarial --save-every 0")), "--save-every")
}

func TestADamagedCheckpointIsRefused(t *testing.T) {
	t.Parallel()
	c, out := tuningOn(tinyModel(t, "gpt2"), saved(t, "a.jsonl", completions(1, 8)), "--resume", "2"), t.TempDir()
	c.unfinished(t, out, "")
	for _, edit := range []struct {
		key   string
		value any
		want  string
	}{
		{"trainer", nil, "not saved by one of zeroshard's trainers"},
		{"trainer", "\x1b[2J", `"\x1b[2J"`},
		{"version", 2, "takes a newer zeroshard"},
		{"step", 1, `damaged (in "step")`},
		{"step", "two", "damaged"},
		{"samples", 1 << 62, `damaged (in "samples")`},
		{"batch", 0, `damaged (in "batch")`},
		{"schedule_epoch", 0, `damaged (in "schedule_epoch")`},
		{"schedule_epoch", 9, "damaged"},
		{"fixed", nil, `--seed was ""`},
		{"trainer_state", map[string]any{"evaluations": []any{map[string]any{"step": 3}}}, "damaged"},
	} {
		edited := restated(t, out, func(state map[string]any) { state[edit.key] = edit.value })
		assertRefused(t, edited, edit.want, c.in(edited, ""))
	}

	shards, err := filepath.Glob(filepath.Join(out, "checkpoint", "*.arrow"))
	require.NoError(t, err)
	content := []byte(readFile(t, shards[0]))
	content[len(content)/2] ^= 1
	writeFile(t, shards[0], string(content))
	assertRefused(t, out, filepath.Base(shards[0]), c.in(out, ""))
}
