package main

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOutAndResumeAreEnough(t *testing.T) {
	t.Parallel()
	text := saved(t, "a.jsonl", completions(1, 11))
	for command, c := range map[string]course{
		"finetune":    tuningOn(tinyModel(t, "gpt2"), text, "--epochs 3 --steps 8 --lr=0.02 --in-order --freeze wpe --freeze h.0 --eval-every 2", "8"),
		"adversarial": attacking(tiny.write(t), "--epochs 3 --ranks 3 --batch 4 --eps 8/255 --augment crop,flip --seed 010 --in-order=false"),
	} {
		unbroken, out := t.TempDir(), t.TempDir()
		succeed(t, c.in(unbroken, ""))
		interrupt(t, "epoch 1/3", c.in(out, "--memory 3GiB"))
		interrupt(t, "epoch 2/3", with(command, "--out", out, "--resume"))
		printed := succeed(t, with(command, "--out", out, "--resume"))
		assert.Regexp(t, "^Taken from the run: .*--epochs=3", printed)
		assert.NotContains(t, printed, "--memory")
		assertSameRun(t, readRun(t, unbroken), readRun(t, out))
	}
}

func TestResumingCompletesARunThatWasStoppedAtItsSteps(t *testing.T) {
	t.Parallel()
	out := attacking(tiny.write(t), "--save-every 2 --steps 2").unfinished(t, t.TempDir(), "").dir
	for _, steps := range []int{2, 6} {
		succeed(t, with("adversarial --resume --out", out))
		assert.Len(t, readRun(t, out).metrics, steps)
	}
}

func TestGivenFlagsReplaceRememberedOnes(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	resume := func(flags string) map[string]any {
		succeed(t, with("adversarial --resume "+flags, "--out", out))
		return readRun(t, out).summary["settings"].(map[string]any)
	}
	succeed(t, training(tiny.write(t), out, "--resume --steps 1 --lr 0.01 --method pgd --attack-steps 2 --alpha 0.02 --eval-samples 0", nil))
	assert.Subset(t, resume("--steps 2 --lr 0.002 --method none"), map[string]any{"lr": 0.002, "alpha": 0.0, "epochs": 2.0})
	assert.Subset(t, resume(""), map[string]any{"lr": 0.002, "method": "none", "steps": 0.0})
	assert.Len(t, readMetrics(t, out), 6)
	assert.Contains(t, fail(t, statusUsage, with("adversarial --resume --alpha 0.1 --out", out)), "for --alpha to apply")
	assert.Contains(t, fail(t, statusUsage, with("finetune --resume --out", t.TempDir())), "there is no checkpoint")
}

func TestACheckpointCannotNameFilesToWrite(t *testing.T) {
	t.Parallel()
	out, trace := attacking(tiny.write(t), "--resume --steps 1").unfinished(t, t.TempDir(), "").dir, filepath.Join(t.TempDir(), "trace")
	out = restated(t, out, func(state map[string]any) {
		flags := state["flags"].(map[string]any)
		flags["--trace"], flags["--unknown"] = []string{trace}, []string{"1"}
	})
	succeed(t, with("adversarial --resume --out", out))
	assert.NoFileExists(t, trace)
}

// This test changes the whole process, and so cannot be parallel.
func TestRememberedPathsHoldInAnotherWorkingDirectory(t *testing.T) {
	data, out := tiny.write(t), t.TempDir()
	t.Chdir(filepath.Dir(data))
	succeed(t, training(filepath.Base(data), out, "--resume --steps 1", nil))
	t.Chdir(t.TempDir())
	assert.Contains(t, succeed(t, with("evaluate --model", out)), "on 9 images of "+data)
	assert.Contains(t, succeed(t, with("adversarial --resume --out", out)), "5 more steps")
}

func TestEvaluateTakesAClassifiersDataAndEps(t *testing.T) {
	t.Parallel()
	data, held := tiny.write(t), stripes{4, 6, 3, 26, 12}.write(t)
	out := t.TempDir()
	succeed(t, training(data, out, "--eps 0.2 --size 8", with("--eval-data", held)))
	printed := succeed(t, with("evaluate --model", out))
	assert.Contains(t, printed, "on 12 images")
	assert.Contains(t, printed, percent(readRun(t, out).number("pgd_accuracy"))+" at eps 0.2\n")
	assert.Regexp(t, `(?s)on 9 images.*accuracy[^\n]*\n[^\n]*at eps 0.05\n$`, succeed(t, with("evaluate --attack pgd --size 8 --eps 0.05 --model", out, "--data", data)))

	stopped := t.TempDir()
	interrupt(t, "epoch 1/2", training(data, stopped, "--eps 0.3", nil))
	succeed(t, with("export", stopped, "--out", stopped))
	assert.Regexp(t, `(?s)on 9 images.*at eps 0.3\n`, succeed(t, with("evaluate --model", stopped)))
}

func TestEvaluateTakesALanguageModelsData(t *testing.T) {
	t.Parallel()
	r := tune(t, tinyModel(t, "gpt2"), saved(t, "a.txt", prose(1, 20)), "--seq 8 --steps 1", "--eval-data", saved(t, "b.txt", prose(2, 30)))
	assert.Contains(t, succeed(t, with("evaluate --batch 4 --model", r.dir)), fmt.Sprintf("eval_loss   %.4f", r.number("eval_loss")))
	assert.NotContains(t, succeed(t, with("evaluate --prompt the --model", r.dir)), "eval_loss")
}

func TestALauncherOverridesRememberedRanks(t *testing.T) {
	t.Parallel()
	out := attacking(tiny.write(t), "--ranks 3 --batch 4 --resume --steps 2").unfinished(t, t.TempDir(), "").dir
	assert.Contains(t, launcherRun(simulated).succeed(t, copies(2, with("adversarial --resume --out", out))...), `--ranks was "3", and is now "2"`)
}

func TestResumingAFinishedRunSaysThatItHasFinished(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	succeed(t, tuning(tinyModel(t, "gpt2"), saved(t, "a.txt", prose(1, 20)), out, "--seq 8 --steps 1"))
	assert.Contains(t, fail(t, statusUsage, with("finetune --resume --out", out)), "has finished, and kept no checkpoint")
}
