package main

import (
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/train"
)

func TestDivergenceIsAnError(t *testing.T) {
	t.Parallel()
	data := tiny.write(t)
	for _, flags := range []string{"--loss-scale 1e9 --batch 1 --epochs 10", "--loss-scale 1e9 --epochs 1", "--loss-scale 1e9 --steps 1", "--lr 1000 --epochs 4"} {
		out := t.TempDir()
		complaint := fail(t, statusFailed, training(data, out, "--precision float16 "+flags, nil))
		assert.Regexp(t, "diverged.*lower --lr or --loss-scale", complaint)
		assert.NotEmpty(t, readMetrics(t, out))
		assert.NoFileExists(t, filepath.Join(out, "model.safetensors"))
	}
}

// Each course has two epochs of three steps.
func shortCourses(t *testing.T) map[string]course {
	return map[string]course{
		"finetune":    tuningOn(tinyModel(t, "gpt2"), saved(t, "a.jsonl", completions(1, 11)), "--epochs 2 --ranks 2 --batch 2", "6"),
		"adversarial": attacking(tiny.write(t), "--schedule constant"),
	}
}

func TestAnEasyFirstBatchIsNoDivergence(t *testing.T) {
	t.Parallel()
	known := strings.Repeat(`{"prompt": "<1>", "completion": "<2>"}`+"\n", 8)
	draws := rand.New(rand.NewPCG(1, 2))
	noise := lines(400, func() string { return `{"prompt": "<1>", "completion": "` + spelt(draws.Perm(300)[:20]...) + `"}` })
	model := tune(t, numbered(t, tinyModel(t, "llama-gqa"), 0), saved(t, "a.jsonl", known), "--epochs 60").dir
	r := tune(t, model, saved(t, "b.jsonl", known+noise), "--in-order --batch 8 --lr 3e-2")
	losses := r.column("loss")
	assert.Less(t, losses[0], 0.1)
	assert.Greater(t, losses[len(losses)-1], 3.0, "far above the first")
}

func TestOneRuinousStepReplacesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range shortCourses(t) {
		for precision, want := range map[string]string{"float32": "the loss began at", "float16": "the loss is NaN"} {
			t.Run(name+" "+precision, func(t *testing.T) {
				t.Parallel()
				out, ruinous := t.TempDir(), " --lr 300 --loss-scale 1 --save-every 1 --precision "+precision
				succeed(t, c.in(out, "--steps 2 --resume"))
				earlier := snapshot(t, out)
				assert.Contains(t, fail(t, statusFailed, c.in(out, "--overwrite --steps 1"+ruinous)), "diverged: "+want)
				assert.True(t, assert.ObjectsAreEqual(earlier, snapshot(t, out)), "--overwrite changed the folder")

				for _, steps := range []string{"3", "6"} {
					assert.Contains(t, fail(t, statusFailed, c.in(out, "--resume --steps "+steps+ruinous)), "diverged")
					assert.Equal(t, 2.0, stateIn(t, out)["step"])
					assert.True(t, earlier["model.safetensors"] == readFile(t, out, "model.safetensors"))
				}
				assertSameSteps(t, c.unfinished(t, t.TempDir(), ""), c.unfinished(t, out, "--resume"))
			})
		}
	}
}

func TestASignalDoesNotSaveADivergedRun(t *testing.T) {
	t.Parallel()
	ctx, stop := train.WithStop(t.Context())
	var stderr strings.Builder
	out := t.TempDir()
	require.Equal(t, statusFailed, run(ctx, training(tiny.write(t), out, "--lr 300", nil), onPrint{"epoch 1/2", stop}, &stderr))
	assert.Regexp(t, "diverged.* after step 4", stderr.String())
	assert.NoDirExists(t, filepath.Join(out, "checkpoint"))
}

func TestACheckpointWaitsForAStepThatIsNotSkipped(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	fail(t, statusFailed, training(tiny.write(t), out, "--precision float16 --loss-scale 1e9 --save-every 1", nil))
	require.Len(t, readMetrics(t, out), 6)
	assert.NoDirExists(t, filepath.Join(out, "checkpoint"))
}
