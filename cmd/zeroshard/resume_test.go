package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/zero"
)

// epochLines matches what is printed of an epoch, but for its time.
var epochLines = regexp.MustCompile(`(?m)^epoch \d+/\d+  loss \S+(  accuracy \S+)?`)

// Each course has three epochs of three steps.
func TestResumedRunsHaveTheBitsOfUnbrokenOnes(t *testing.T) {
	t.Parallel()
	images, text := tiny.write(t), saved(t, "a.jsonl", completions(1, 11))
	for name, c := range map[string]course{
		"dropout on each rank": tuningOn(tinyModel(t, "gpt2"), text, "--epochs 3 --ranks 2 --batch 1 --accumulate 2 --dropout 0.2 --schedule cosine --warmup 2 --eval-every 4", "9"),
		"LoRA":                 tuningOn(tinyModel(t, "llama"), text, "--epochs 3 --lora-rank 2 --dropout 0.1 --precision bfloat16 --eval-every 2", "9"),
		"previous delta":       attacking(images, "--epochs 3 --ranks 3 --batch 2 --accumulate 2 --delta-init previous --alpha 0.03 --augment crop,flip --early-stop"),
		"every option":         attacking(images, everyOption+"--epochs 3 --early-stop"),
		"dynamic loss scale":   tuningOn(amplified(t, tinyModel(t, "gpt2"), 4), text, "--epochs 3 --schedule linear --stage 1 --precision float16", "9"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			unbroken, out := c.unfinished(t, t.TempDir(), ""), t.TempDir()
			if name == "dynamic loss scale" {
				require.Contains(t, unbroken.column("skipped")[:4], true)
				require.Contains(t, unbroken.column("skipped")[7:], false)
				require.Equal(t, false, unbroken.column("skipped")[6], "a save waits for a step that is taken: %v", unbroken.column("skipped"))
			}
			assert.Contains(t, interrupt(t, "epoch 1/3", c.in(out, "")), "after step 4 of 9, which is saved; to carry on, repeat the command with --resume --out "+out)
			abort(t, "epoch 3/3", c.in(out, "--resume --save-every 7"))
			require.Len(t, readMetrics(t, out), 9, "the metrics are ahead of the checkpoint")
			resumed := c.unfinished(t, out, "--resume")
			assert.Contains(t, resumed.printed, "Resuming after step 7")
			assertSameSteps(t, unbroken, resumed)
			assert.Equal(t, epochLines.FindAllString(unbroken.printed, -1)[2:], epochLines.FindAllString(resumed.printed, -1))
		})
	}
}

func TestACommandCanBeRepeatedUntilItIsDoneAndAfter(t *testing.T) {
	t.Parallel()
	c := tuningOn(tinyModel(t, "gpt2"), saved(t, "a.jsonl", completions(1, 11)), "--epochs 2 --eval-every 2 --resume", "6")
	unbroken, out := t.TempDir(), t.TempDir()
	assert.Contains(t, succeed(t, c.in(unbroken, "")), "There is no checkpoint in "+unbroken+", so the run starts afresh.")

	abort(t, "epoch 1/2", c.in(out, "")) // before its first save
	assert.Contains(t, succeed(t, c.in(out, "--steps 2")), "starts afresh")
	interrupt(t, "epoch 1/2", c.in(out, ""))
	assert.NoFileExists(t, filepath.Join(out, "summary.json"), "it is not finished any more")
	succeed(t, c.in(out, ""))
	assertSameRun(t, readRun(t, unbroken), readRun(t, out))

	before, saved := readRun(t, out), snapshot(t, filepath.Join(out, "checkpoint"))
	var seconds float64
	for _, step := range before.column("seconds") {
		seconds += step.(float64)
	}
	assert.Equal(t, seconds, before.number("train_seconds"))
	assert.Contains(t, succeed(t, c.in(out, "")), "0 more steps")
	assertSameRun(t, readRun(t, unbroken), readRun(t, out))
	assert.Equal(t, before.metrics, readMetrics(t, out))
	assert.Equal(t, saved, snapshot(t, filepath.Join(out, "checkpoint")))

	exported := filepath.Join(t.TempDir(), "exported")
	succeed(t, with("export", out, "--out", exported))
	assert.True(t, before.weights == readFile(t, exported))
}

func TestThePreviousDeltaStaysWithItsPlaceInTheStep(t *testing.T) {
	t.Parallel()
	// At this rate and in these types no weight moves, so the split cannot change a gradient's sign.
	c := attacking(tiny.write(t), "--delta-init previous --alpha 0.01 --lr 1e-30 --resume")
	deltas := func(out string) (own [2]string) {
		for rank := range own {
			extra, err := zero.ReadExtra(filepath.Join(out, "checkpoint"), rank)
			require.NoError(t, err)
			own[rank] = string(extra.Own)
		}
		return own
	}
	unbroken, out := t.TempDir(), t.TempDir()
	c.unfinished(t, unbroken, "")
	c.unfinished(t, out, "--steps 2 --ranks 3 --batch 2 --accumulate 2")
	c.unfinished(t, out, "--steps 3 --ranks 1 --batch 4 --accumulate 3 --stage 2") // of two samples
	assert.NotContains(t, c.unfinished(t, out, "--ranks 2 --accumulate 1").printed, "A step now takes")
	assert.Len(t, deltas(out)[1], 6*4*tiny.height*tiny.width)
	assert.True(t, deltas(unbroken) == deltas(out))
}

func TestAJobThatLostARankCarriesOn(t *testing.T) {
	t.Parallel()
	c := tuningOn(tinyModel(t, "gpt2"), saved(t, "a.jsonl", completions(1, 13)), "--epochs 2 --batch 2 --schedule linear", "6")
	out := t.TempDir()
	assert.Contains(t, interrupt(t, "epoch 1/2", c.in(out, "--ranks 3")), "after step 4 of 6")
	r := c.unfinished(t, out, "--ranks 2 --resume --precision bfloat16")
	assert.Contains(t, r.printed, "A step now takes 4 samples instead of 6.")
	assert.Contains(t, r.printed, `--precision was "float32", and is now "bfloat16".`)
	tokens := map[any]float64{}
	for _, step := range r.metrics {
		tokens[step["epoch"]] += step["tokens"].(float64)
	}
	assert.Equal(t, tokens[1.0], tokens[2.0], "no sample is repeated or left out")
	assert.InDeltaSlice(t, []any{6e-2 / 6, 5e-2 / 6, 4e-2 / 6, 3e-2 / 6, 2e-2 / 6, 1e-2 / 6}, r.column("lr"), 1e-15)

	c.done = "after 10 steps"
	r = c.unfinished(t, out, "--ranks 2 --resume --epochs 3 --lr 0.09")
	assert.Contains(t, r.printed, `--lr was "0.01", and is now "0.09".`)
	assert.InDelta(t, 0.03, r.column("lr")[6], 1e-15)
}

func TestTheChatTemplateKeepsTheDateOfTheFirstStart(t *testing.T) {
	t.Parallel()
	model := tinyModel(t, "gpt2")
	writeFile(t, filepath.Join(model, "chat_template.jinja"), "{{ strftime_now('%y') }}{% for m in messages %}{{ m.content }}{% endfor %}")
	c := tuningOn(model, saved(t, "a.jsonl", conversations(1, 8)), "--seq 64 --epochs 2 --resume", "4")
	out := t.TempDir()
	interrupt(t, "epoch 1/2", c.in(out, ""))
	otherYear := restated(t, out, func(state map[string]any) { state["started"] = "2001-02-03T04:05:06+07:00" })
	assert.Contains(t, fail(t, statusFailed, c.in(otherYear, "")), "--data was", "the tokens follow the checkpoint's date, and not the clock")
	started := stateIn(t, out)["started"].(string)[:4] + "-01-01T00:00:00+07:00"
	out = restated(t, out, func(state map[string]any) { state["started"] = started })
	c.unfinished(t, out, "")
	assert.Equal(t, started, stateIn(t, out)["started"])
}

func TestARunGoesOnWithoutItsMetrics(t *testing.T) {
	t.Parallel()
	c := tuningOn(tinyModel(t, "gpt2"), saved(t, "a.jsonl", completions(1, 8)), "--resume", "2")
	out := t.TempDir()
	want := c.unfinished(t, out, "")
	require.NoError(t, os.Remove(filepath.Join(out, "metrics.jsonl")))
	assert.Contains(t, succeed(t, c.in(out, "")), "Warning: metrics.jsonl lacks 2 of the 2 steps")
	assert.True(t, want.sameBits(readRun(t, out)))
	assert.Equal(t, 2.0, readRun(t, out).number("steps"))
}

func TestAnInterruptedOverwriteLosesNeitherRun(t *testing.T) {
	t.Parallel()
	c, out := attacking(tiny.write(t), "--save-every 100"), t.TempDir()
	c.unfinished(t, out, "--seed 1")
	earlier := snapshot(t, out)
	abort(t, "epoch 1/2", c.in(out, "--overwrite"))
	assert.Equal(t, earlier, snapshot(t, out))
	interrupt(t, "epoch 1/2", c.in(out, "--overwrite"))
	assert.Equal(t, earlier, snapshot(t, filepath.Join(out, "being-overwritten")))
	assert.Equal(t, 4.0, stateIn(t, out)["step"])
	assertSameSteps(t, c.unfinished(t, t.TempDir(), ""), c.unfinished(t, out, "--overwrite --resume"))
	assert.NoDirExists(t, filepath.Join(out, "being-overwritten"))
}

func TestProcessesResumeWhatRanksSavedAndTheReverse(t *testing.T) {
	t.Parallel()
	c, out := attacking(tiny.write(t), "--ranks 3 --batch 4 --delta-init previous --early-stop --resume"), t.TempDir()
	c.unfinished(t, out, "--steps 2")
	assert.Equal(t, 1, strings.Count(launcherRun(simulated).succeed(t, copies(3, c.in(out, "--steps 4"))...), "Resuming after step 2"))
	assertSameSteps(t, c.unfinished(t, t.TempDir(), ""), c.unfinished(t, out, ""))
}

// scripts/resume_fixtures.py wrote these runs once. They must always resume, so they are never written again.
func TestRunsOfTheFirstFormatResume(t *testing.T) {
	t.Parallel()
	const fixtures = "testdata/resume"
	for name, c := range map[string]course{
		"finetune":    tuningOn(tinyModel(t, "gpt2"), fixtures+"/rows.jsonl", "--epochs 2 --schedule constant --ranks 2 --batch 1 --lora-rank 2 --dropout 0.1 --eval-every 2", "6"),
		"adversarial": attacking(fixtures+"/images", "--batch 2 --optimizer sgd --lr 0.05 --delta-init previous --alpha 0.03 --early-stop"),
	} {
		resumed, unbroken := c.unfinished(t, copyOf(t, filepath.Join(fixtures, name)), "--resume"), c.unfinished(t, t.TempDir(), "")
		assert.Contains(t, resumed.printed, "Resuming after step 2", name)
		assert.NotContains(t, resumed.printed, "is now", name)
		assert.InEpsilonSlice(t, unbroken.column("loss"), resumed.column("loss"), 1e-4, "%s, whose first steps may have been rounded otherwise", name)
	}
}
