package main

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/plan"
)

// child runs a program, and returns what it printed.
func child(t *testing.T, program string, args []string) []byte {
	t.Helper()
	var complaints strings.Builder
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stderr = &complaints
	printed, err := command.Output()
	require.NoError(t, err, "%s %v: %s", program, args, &complaints)
	return printed
}

// worstRatio returns the greatest relative difference between two lists of numbers.
func worstRatio(t *testing.T, want, got []any) (worst float64) {
	t.Helper()
	require.Len(t, got, len(want))
	for i := range want {
		worst = max(worst, math.Abs(got[i].(float64)/want[i].(float64)-1))
	}
	return worst
}

func TestRealModelsTrainAsInPyTorch(t *testing.T) {
	python := os.Getenv("ZEROSHARD_PYTHON")
	if python == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a python with transformers and peft")
	}
	// Only a process of its own has a peak resident size of its own.
	program := filepath.Join(t.TempDir(), "zeroshard.exe")
	child(t, "go", with("build -o", program, "."))

	const distilled, smol = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
	text := with("--seq 32 --data", saved(t, "a.txt", prose(1, 200)), "--eval-data", saved(t, "b.txt", prose(2, 20)))
	chats := with("--seq 64 --data", saved(t, "a.jsonl", conversations(1, 20)), "--eval-data", saved(t, "b.jsonl", conversations(2, 3)))
	// An adapter starts from random draws, which are not peft's, so both sides go on from one that has had a step.
	adapter := t.TempDir()
	child(t, program, append(with("finetune --batch 2 --steps 1 --lora-rank 4 --model "+smol, "--out", adapter), chats[:4]...))
	for name, c := range map[string]struct {
		model string
		data  []string
		flags string
	}{
		"GPT-2 in 256 MiB": {distilled, text, "--memory 256MiB"},
		"Llama on chats":   {smol, chats, ""},
		"LoRA on chats":    {adapter, chats, ""},
		"GPT-2 with QLoRA": {distilled, append(slices.Clone(text), "--quantize", "nf4"), "--lora-rank 4"},
	} {
		t.Run(name, func(t *testing.T) {
			out := t.TempDir()
			child(t, program, append(with("finetune --in-order --batch 2 --steps 10 --lr 1e-4 --schedule constant --epochs 1 "+c.flags, "--model", c.model, "--out", out), c.data...))
			ours := readRun(t, out)
			inPython := func(model, steps string) (theirs map[string]any) {
				args := append(with("../../scripts/finetune_reference.py --batch 2 --steps "+steps, "--model", model), c.data...)
				require.NoError(t, json.Unmarshal(child(t, python, args), &theirs))
				return theirs
			}
			agree := func(what string, want, got []any, within float64) {
				worst := worstRatio(t, want, got)
				t.Logf("%s differs by at most %.2g", what, worst)
				assert.LessOrEqual(t, worst, within, "%s: want %v, got %v", what, want, got)
			}

			evalLoss := []any{ours.summary["eval_loss"]}
			assert.Less(t, evalLoss[0], 0.99*ours.evalLosses()[0], "the weights as they were would not pass for the new ones")
			agree("the saved model's eval_loss", []any{inPython(out, "0")["eval_loss"]}, evalLoss, 1e-4)
			if !strings.Contains(c.flags, "lora") {
				theirs := inPython(c.model, "10")
				agree("loss", theirs["loss"].([]any), ours.column("loss"), 1e-3)
				agree("grad_norm", theirs["grad_norm"].([]any), ours.column("grad_norm"), 1e-3)
				agree("eval_loss", []any{theirs["eval_loss"]}, evalLoss, 1e-3)
				assert.True(t, c.model == adapter || ours.metrics[0]["grad_norm"].(float64) > 1, "clipping took part")
			}

			var p plan.Plan
			require.NoError(t, json.Unmarshal(child(t, program, append(with("plan --json --batch 2 "+c.flags, "--model", c.model), slices.Concat(c.data[:4], c.data[6:])...)), &p))
			peak := int64(ours.number("peak_resident_bytes"))
			t.Logf("the peak is %d MiB, and its plan %d MiB", peak>>20, p.Host>>20)
			assert.LessOrEqual(t, peak, p.Host)
			assert.LessOrEqual(t, p.Host, p.Budget)
			assert.Equal(t, strings.Contains(c.flags, "--memory"), ours.number("disk_written_bytes") > 0)
		})
	}
}
