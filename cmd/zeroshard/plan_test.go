package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/plan"
)

func planOf(t *testing.T, model, flags string) (p plan.Plan) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(succeed(t, with("plan --json "+flags, "--model", model))), &p))
	return p
}

func TestPlanPrints(t *testing.T) {
	t.Parallel()
	config := saved(t, "70b.json", llama70B)
	const flags = "--ranks 512 --processes 64 --precision bfloat16 --batch 1 --seq 2048 --memory "
	p, text := planOf(t, config, flags+"32GiB"), succeed(t, with("plan "+flags+"32GiB --model", config))
	assert.Contains(t, text, "has 70,553,706,496 parameters, of which 70,553,706,496 are trained.\n\nEach rank (512, at stage 3)\n")
	for row, bytes := range map[string]int64{
		"weights": p.Weights, "gradients": p.Gradients, "optimizer": p.Optimizer, "activations": p.SavedActivations + p.WorkingActivations,
		"network, a step": p.Network, "peak memory": p.Host, "disk space": p.Disk,
		"disk reads, a step": p.DiskRead, "disk writes, a step": p.DiskWritten, "least budget": sizing.RoundUp(p.Least),
		"a checkpoint": p.Checkpoint, "disk space to save": p.CheckpointDisk,
	} {
		assert.Positive(t, bytes, row)
		assert.Regexp(t, row+" +"+train.Bytes(bytes), text)
	}
	mebibytes := (p.Least-1)>>20 + 1
	assert.Contains(t, text, fmt.Sprint("--memory ", mebibytes, "MiB\n"))
	assert.NotContains(t, succeed(t, with(fmt.Sprint("plan ", flags, mebibytes, "MiB --model"), config)), "does not fit")
	assert.Contains(t, succeed(t, with(fmt.Sprint("plan ", flags, mebibytes-1, "MiB --model"), config)), "does not fit")

	assert.Contains(t, fail(t, statusFailed, with("plan --model", saved(t, "config.json", `{"model_type": "t5"}`))), `"t5"`)
	assert.Contains(t, fail(t, statusFailed, with("plan --model", filepath.Join(t.TempDir(), "absent"))), "there is no folder")
}

func TestPlanAgreesWithTheRun(t *testing.T) {
	t.Parallel()
	data := saved(t, "a.txt", prose(1, 20))
	for _, c := range []struct {
		model, flags string
		spills       bool
	}{
		{tinyModel(t, "llama"), "--seq 24 --batch 4 --lora-rank 2 --memory 1GiB", false},
		{generated(t, widerGPT2), "--seq 8 --batch 2 --ranks 2 --stage 2 --accumulate 2 --precision bfloat16 --freeze wpe --dropout 0.1", true},
	} {
		least := leastKiB(t, tuning(c.model, data, t.TempDir(), c.flags+" --steps 2")) << 10
		if c.spills {
			c.flags += fmt.Sprint(" --memory ", least)
		}
		p, r := planOf(t, c.model, c.flags), tune(t, c.model, data, c.flags+" --steps 2")
		assert.InDelta(t, p.Least, least, 0)
		assert.InDelta(t, p.Host, r.summary["planned_resident_bytes"], 0)
		peak := r.summary["peak_bytes"].(map[string]any)
		assert.LessOrEqual(t, peak["host"], float64(p.Host-p.Runtime))
		assert.LessOrEqual(t, peak["disk"], float64(p.Disk))
		assert.GreaterOrEqual(t, peak["disk"], 0.7*float64(p.Disk))
		assert.Equal(t, c.spills, p.Disk > 0)
	}
}

func TestPlanOfDataAgreesWithTheRun(t *testing.T) {
	t.Parallel()
	model, data, out := numbered(t, generated(t, longLlama), 0), replies(t, 700, 3, 40, 300, 9, 200, 5), filepath.Join(t.TempDir(), "new", "run")
	for _, flags := range []string{"--batch 4 --lora-rank 2", "--batch 2 --ranks 2 --epochs 3 --steps 5"} {
		flags += " --memory 1GiB"
		var p plan.Plan
		planning := with("plan "+flags, "--model", model, "--data", data, "--out", out)
		require.NoError(t, json.Unmarshal([]byte(succeed(t, append(planning, "--json"))), &p))
		assert.NoDirExists(t, filepath.Dir(out))

		r := t.TempDir()
		succeed(t, with("finetune "+flags, "--model", model, "--data", data, "--out", r))
		assert.Subset(t, readRun(t, r).summary, map[string]any{"steps": float64(p.Steps), "planned_resident_bytes": float64(p.Host)})
		assert.Equal(t, 7, p.Samples)
		assert.Positive(t, p.StepSeconds)
		assert.InDelta(t, 0.9*float64(p.Steps), p.RunSeconds/p.StepSeconds, 0.05*float64(p.Steps), "the last step of an epoch is short")
		require.Len(t, p.Volumes, 1)
		assert.Equal(t, []string{out}, p.Volumes[0].Folders)
		assert.Equal(t, p.Results+2*p.Checkpoint+4*1271, p.Volumes[0].Needs, "with the data's tokens")
		assert.Regexp(t, `(?s)needed .* free for .*run\n.*a step .* s\n  the run .* for \d+ steps on 7 samples`, succeed(t, planning))
	}
	assert.Contains(t, fail(t, statusFailed, with("plan --data absent.jsonl --model", model)), "there is no file or folder absent.jsonl")
}

func TestPlanSaysWhenTheDiskIsTooSmall(t *testing.T) {
	t.Parallel()
	huge := strings.Replace(llama70B, `"num_hidden_layers": 80`, `"num_hidden_layers": 1000`, 1)
	require.NotEqual(t, llama70B, huge)
	printed := succeed(t, with("plan --processes 2 --ranks 2 --batch 1 --seq 2 --memory 8GiB --model", saved(t, "config.json", huge)))
	assert.Contains(t, printed, "NOT ENOUGH")
	assert.NotContains(t, printed, "Time on this machine", "which says nothing of a cluster")
}
