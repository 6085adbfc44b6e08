package main

import (
	"context"
	"fmt"
	"image/png"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLearnsAndWritesItsResults(t *testing.T) {
	t.Parallel()
	r := trainOn(t, tiny.write(t), "--epochs 5")

	files := snapshot(t, r.dir)
	assert.Equal(t, []string{"config.json", "metrics.jsonl", "model.safetensors", "report.png", "summary.json"}, slices.Sorted(maps.Keys(files)))
	assert.JSONEq(t, `{"architecture": "small-cnn", "channels": 1, "height": 4, "width": 6, "classes": 3}`, files["config.json"])
	assert.Contains(t, r.weights, `"fc1.weight":{"dtype":"F32","shape":[100,32],`)
	_, err := png.Decode(strings.NewReader(files["report.png"]))
	require.NoError(t, err)

	require.Len(t, r.metrics, 15)
	assert.Subset(t, r.metrics[6], map[string]any{"step": 7.0, "epoch": 3.0, "lr": 5e-3, "skipped": false}, "the rate peaks at 40%")
	assert.Greater(t, r.metrics[0]["grad_norm"], 1.0, "clipping had work to do")
	assert.Positive(t, r.metrics[0]["seconds"])
	assert.Less(t, r.metrics[14]["loss"], 0.5)

	assert.Subset(t, r.summary, map[string]any{"clean_accuracy": 1.0, "pgd_accuracy": 1.0, "steps": 15.0, "stopped_early": false})
	assert.Subset(t, r.summary["settings"], map[string]any{"ranks": 2.0, "stage": 3.0, "eps": 0.1, "method": "nfgsm", "alpha": 0.1, "clip": 1.0, "weight_decay": 0.01})
	assert.Positive(t, r.summary["train_seconds"])
	assert.Regexp(t, `(?s)\nepoch 5/5  loss 0\.\d+  accuracy .*\nclean accuracy +100.00%\nPGD-20 accuracy +100.00% at eps 0.1\n`, r.printed)
	assert.NotContains(t, r.printed, "\r", "off a terminal there is no bar")
}

func TestOutDefaultsToANewFolder(t *testing.T) {
	data := tiny.write(t)
	t.Chdir(t.TempDir())
	printed := succeed(t, with("adversarial --steps 1 --data", data))
	summaries, err := filepath.Glob("runs/adversarial-*/summary.json")
	require.NoError(t, err)
	require.Len(t, summaries, 1)
	assert.Contains(t, printed, filepath.Dir(summaries[0]))
}

// SGD without clipping hides no error in a gradient's scale. Each epoch ends with a step in which some ranks are idle.
func TestStepsDoNotDependOnTheSplit(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	for _, start := range []string{"random", "previous"} {
		flags := "--optimizer sgd --clip 0 --lr 0.01 --schedule constant --delta-init " + start
		whole := trainUnscored(t, data, flags+" --ranks 1 --batch 12")
		for _, split := range []string{"--ranks 2 --batch 3 --accumulate 2 --stage 1", "--ranks 3 --batch 4 --stage 2", "--ranks 4 --batch 1 --accumulate 3"} {
			r := trainUnscored(t, data, flags+" "+split)
			for _, field := range []string{"loss", "grad_norm"} {
				assert.InEpsilonSlice(t, whole.column(field), r.column(field), 1e-4, "%s with %s from %s", field, split, start)
			}
		}
	}
}

func TestShortStepIsTheMeanOverItsOwnSamples(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	full, short := trainUnscored(t, data, "--batch 13"), trainUnscored(t, data, "--batch 100")
	assert.InEpsilonSlice(t, full.column("grad_norm"), short.column("grad_norm"), 1e-4)
	assert.InEpsilonSlice(t, full.column("loss"), short.column("loss"), 1e-4)
}

func TestFullAttackBackwardGivesTheSameBits(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	for _, flags := range []string{
		"", "--accumulate 2 --batch 3", "--accumulate 3 --batch 2 --stage 1 --method pgd --attack-steps 2", "--precision float16 --stage 2",
	} {
		input, full := trainUnscored(t, data, flags), trainUnscored(t, data, flags+" --attack-backward full")
		assert.True(t, input.sameBits(full), flags)
		assert.Equal(t, input.column("grad_norm"), full.column("grad_norm"), flags)
	}
}

func TestEveryTrainingFlagHasAnEffect(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	seen := map[string]string{}
	for _, flags := range []string{
		"", "--seed 1", "--steps 4", "--optimizer sgd", "--optimizer adam --weight-decay 0.01", "--weight-decay 0.5", "--momentum 0.5",
		"--lr 1e-3", "--lr-min 1e-3", "--warmup 3", "--schedule cosine", "--clip 0", "--precision bfloat16", "--precision float16",
		"--method none", "--method pgd", "--method pgd --attack-steps 2", "--eps 8/255", "--alpha 2/255",
		"--delta-init zero", "--delta-init previous", "--method fgsm", "--method trades", "--method trades --beta 1", "--norm l2", "--ramp 0.9",
		"--awp 0.01", "--ema 0.5",
	} {
		weights := trainUnscored(t, data, flags).weights
		other, repeated := seen[weights]
		assert.False(t, repeated, "%q trains as %q does", flags, other)
		seen[weights] = flags
	}
}

func TestLeastBudgetUsesTheDiskAndGivesTheSameBits(t *testing.T) {
	t.Parallel()
	data := stripes{28, 28, 10, 14, 1}.write(t)
	for _, flags := range []string{"", "--ranks 1", "--ranks 3 --stage 1 --batch 4", "--stage 2 --precision bfloat16 --optimizer sgd"} {
		flags += " --steps 2"
		least := leastKiB(t, training(data, t.TempDir(), flags, nil))
		assert.Regexp(t, leastMemory, fail(t, statusFailed, training(data, t.TempDir(), fmt.Sprint(flags, " --memory ", least-1, "KiB"), nil)))

		unlimited, limited := trainUnscored(t, data, flags), trainOn(t, data, fmt.Sprint(flags, " --memory ", least, "KiB"))
		assert.True(t, unlimited.sameBits(limited), flags)
		assert.Zero(t, unlimited.metrics[0]["disk_bytes"], flags)
		assert.Positive(t, limited.summary["disk_written_bytes"], flags)
		assert.Positive(t, limited.summary["disk_read_bytes"], flags)
		assert.Len(t, snapshot(t, limited.dir), 5, "no swap file is left")
	}
}

func TestOverflowSkipsStepsAndSparesTheAttack(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	var printed strings.Builder
	run(t.Context(), training(tiny.write(t), out, "--precision float16 --loss-scale 1e9", nil), &printed, io.Discard)
	steps := readMetrics(t, out)
	require.Len(t, steps, 6)
	for _, step := range steps {
		assert.Subset(t, step, map[string]any{"skipped": true, "grad_norm": nil})
		assert.InDelta(t, 1.1, step["loss"], 0.5, "the attacked images are still finite")
	}
	assert.Contains(t, printed.String(), "steps skipped (gradient not finite): 3")
}

func TestIntegersAreDecimal(t *testing.T) {
	t.Parallel()
	r := trainOn(t, tiny.write(t), "--epochs 010 --steps 010 --seed 08")
	assert.Subset(t, r.summary["settings"], map[string]any{"epochs": 10.0, "steps": 10.0, "seed": 8.0})
}

func TestStartsFromAnEarlierRun(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	first := trainUnscored(t, data, "")
	again := trainUnscored(t, data, "--steps 1 --ranks 3 --precision bfloat16", "--model", first.dir)
	assert.True(t, again.sameBits(first), "the first step's rate is 0, and masters are not rounded")
}

func TestOverwriteReplacesResultsAndNothingElse(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	first := trainOn(t, data, "")
	writeFile(t, filepath.Join(first.dir, "notes.txt"), "mine")
	succeed(t, with("adversarial --steps 1 --overwrite", "--data", data, "--out", first.dir))
	assert.Len(t, readMetrics(t, first.dir), 1)
	assert.Equal(t, "mine", readFile(t, first.dir, "notes.txt"))
}

func TestInterrupt(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	for _, c := range []struct {
		when  string
		args  []string
		want  string
		files []string
	}{
		{"built-in slice of Fashion-MNIST: 5000 samples, 500 steps of 100", nil, "interrupted\n", []string{"config.json", "metrics.jsonl"}},
		{"epoch  1/10", with("--data", data), "interrupted after step 2 of 10, which is saved;", []string{"checkpoint", "config.json", "metrics.jsonl"}},
		{"Scoring", with("--data", data), "interrupted after step 10 of 10;", []string{"config.json", "metrics.jsonl", "model.safetensors"}},
	} {
		out := t.TempDir()
		assert.Contains(t, interrupt(t, c.when, append(with("adversarial --out", out), c.args...)), "zeroshard: "+c.want)
		files := slices.DeleteFunc(slices.Sorted(maps.Keys(snapshot(t, out))), func(path string) bool { return strings.Contains(path, "/") })
		assert.Equal(t, c.files, files)
	}
}

func TestTwoRunsCannotShareAFolder(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	args := with("adversarial --overwrite --epochs 2", "--data", tiny.write(t), "--out", out)
	var first, second strings.Builder
	intrude := func() { assert.Equal(t, statusFailed, run(t.Context(), args, &second, &second)) }
	assert.Zero(t, run(t.Context(), args, onPrint{"epoch 1/2", intrude}, &first), &first)
	assert.Contains(t, second.String(), "another run is using")
	assert.Len(t, readMetrics(t, out), 2)
}

func TestRunWithoutWeightsOverwritesNothing(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	earlier := trainOn(t, data, "--steps 1").dir
	before := snapshot(t, earlier)
	fail(t, statusFailed, training(data, earlier, "--overwrite --precision float16 --loss-scale 1e9", nil))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	require.Equal(t, statusFailed, run(ctx, training(data, earlier, "--overwrite", nil), onPrint{"epoch 1/2", cancel}, io.Discard))
	for _, flags := range []string{"adversarial --overwrite --ranks 1 --out", "adversarial --overwrite --out", "evaluate --model"} {
		var stderr strings.Builder
		assert.Equal(t, statusFailed, run(ctx, with(flags, earlier, "--data", data), io.Discard, &stderr))
		assert.Equal(t, "zeroshard: interrupted\n", stderr.String())
	}
	assert.Equal(t, before, snapshot(t, earlier))
}
