package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// overfitting returns a course of 12 epochs of 2 steps, whose held-out loss is lowest well inside it, and that data.
func overfitting(t *testing.T, flags string) (c course, held string) {
	model, data, held := tinyModel(t, "llama"), saved(t, "a.jsonl", completions(1, 8)), saved(t, "b.jsonl", completions(2, 2))
	c.in = func(out, more string) []string {
		return tuning(model, data, out, "--epochs 12 --lr 0.03 --schedule constant --eval-data", append([]string{held}, with(flags+" "+more)...)...)
	}
	return c, held
}

func (c course) finished(t *testing.T, out, flags string, args ...string) results {
	t.Helper()
	printed := succeed(t, append(c.in(out, flags), args...))
	r := readRun(t, out)
	r.printed = printed
	return r
}

func exported(t *testing.T, dir string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "exported")
	succeed(t, with("export", dir, "--out", file))
	return readFile(t, file)
}

func TestARunNamesItsBestStepAndCanKeepIt(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--freeze embed_tokens", "--lora-rank 8 --lr 0.1 --ranks 2 --batch 2 --stage 1 --precision bfloat16"} {
		c, _ := overfitting(t, flags)
		plain := c.finished(t, t.TempDir(), "")
		losses, best := plain.evalLosses(), plain.number("best_step")
		require.Len(t, losses, 13, "before the first epoch, and after each")
		require.True(t, 0 < best && best < 22, "%v", losses)
		assert.Equal(t, slices.Min(losses), losses[int(best)/2])
		assert.Contains(t, plain.printed, fmt.Sprintf("has turned upward: it was best at step %v, with %.4f", best, slices.Min(losses)))
		assert.Subset(t, plain.summary, map[string]any{"kept_step": 24.0, "eval_loss": losses[12]})

		kept := c.finished(t, t.TempDir(), "--keep-best --save-every 100")
		assert.Equal(t, plain.column("loss"), kept.column("loss"), "the steps are the same")
		assert.Subset(t, kept.summary, map[string]any{"kept_step": best, "eval_loss": slices.Min(losses), "steps": 24.0})
		cut := c.finished(t, t.TempDir(), fmt.Sprint("--eval-every 2 --steps ", best))
		assert.NotContains(t, cut.printed, "upward")
		assert.True(t, cut.sameBits(kept), flags)
		assert.True(t, kept.weights == exported(t, kept.dir), "the checkpoint exports the kept weights")
	}
}

func TestTheBestIsKeptWhereverTheRunIsBroken(t *testing.T) {
	t.Parallel()
	c, _ := overfitting(t, "--ranks 2 --batch 2 --keep-best --eval-every 2 --save-every 100")
	unbroken := c.finished(t, t.TempDir(), "")
	best := int(unbroken.number("kept_step"))
	assert.Contains(t, succeed(t, with("evaluate --model", unbroken.dir)), fmt.Sprintf("eval_loss   %.4f", unbroken.number("eval_loss")))

	out := t.TempDir()
	abort(t, fmt.Sprintf("after %d steps", best+2), c.in(out, fmt.Sprint("--save-every ", max(best-1, 1))))
	interrupt(t, "epoch 11/12", c.in(out, "--resume --save-every 100"))
	assert.True(t, unbroken.weights == exported(t, out), "a stopped run exports its best so far")
	assertSameRun(t, unbroken, c.finished(t, out, "--resume"))
	assertSameRun(t, unbroken, c.finished(t, out, "--resume"))

	out = t.TempDir()
	assert.Equal(t, 2.0, c.finished(t, out, "--resume --steps 2").number("kept_step"))
	launcherRun(simulated).succeed(t, copies(2, c.in(out, "--resume"))...)
	assert.True(t, unbroken.sameBits(readRun(t, out)), "with more steps, in two processes")
	assert.True(t, unbroken.sameBits(c.finished(t, out, "--resume --epochs 13 --ranks 1")), "with more epochs, on one rank")
}

func TestARunThatIsEndedOnResumingScoresItsLastStep(t *testing.T) {
	t.Parallel()
	c, _ := overfitting(t, "--keep-best --eval-every 100")
	out := t.TempDir()
	interrupt(t, "epoch  1/12", c.in(out, ""))
	r := c.finished(t, out, "--resume --steps 3")
	assert.Equal(t, 3.0, r.number("kept_step"))
	assert.True(t, r.weights == exported(t, out))
}

func TestOtherHeldOutDataJudgesTheKeptWeightsAgain(t *testing.T) {
	t.Parallel()
	c, _ := overfitting(t, "--precision bfloat16 --keep-best --resume")
	first := c.finished(t, t.TempDir(), "")
	best := first.number("kept_step")
	require.Less(t, best, 24.0)

	// The same rows twice are other data, on which the same weights are best.
	twice := saved(t, "c.jsonl", completions(2, 2)+completions(2, 2))
	again, longer := c.finished(t, copyOf(t, first.dir), "--epochs 13 --eval-data", twice), c.finished(t, copyOf(t, first.dir), "--epochs 13")
	assert.True(t, first.sameBits(again))
	assert.Equal(t, best, again.number("kept_step"))
	assert.InEpsilon(t, first.number("eval_loss"), again.evalLosses()[0], 1e-5)
	assert.Equal(t, longer.column("loss"), again.column("loss"), "scoring the kept weights leaves the run's as they were")

	learnt := c.finished(t, first.dir, "--eval-data", saved(t, "d.jsonl", completions(1, 8)))
	assert.Len(t, learnt.evalLosses(), 2, "of the kept weights and the last")
	assert.Equal(t, 24.0, learnt.number("kept_step"))
	assert.False(t, first.sameBits(learnt))
	assert.True(t, learnt.weights == exported(t, learnt.dir))
}

func TestTheBestMayBeTheStart(t *testing.T) {
	t.Parallel()
	// Trained for long on its held-out data, a model has only to lose there.
	c, held := overfitting(t, "--epochs 2")
	start := tune(t, tinyModel(t, "llama"), held, "--epochs 40")
	assert.Contains(t, c.finished(t, t.TempDir(), "--model", start.dir).printed, "worse on the held-out data than the model was")
	r := c.finished(t, t.TempDir(), "--keep-best --model", start.dir)
	assert.Contains(t, r.printed, "no step that was measured beat the start")
	assert.Equal(t, 0.0, r.number("kept_step"))
	assert.True(t, start.sameBits(r))
}

func TestADivergedRunStillWritesItsBest(t *testing.T) {
	t.Parallel()
	c, _ := overfitting(t, "--keep-best --resume")
	for flags, how := range map[string]struct{ error, best string }{
		"--lr 300 --steps 5": {"the loss began at", "2"},
		"--precision float16 --loss-scale 1e9 --steps 9 --ranks 2 --batch 2": {"was not finite", "3"},
	} {
		out := t.TempDir()
		require.Contains(t, interrupt(t, "after 2 steps", c.in(out, "--eval-every 2")), "after step 3")
		assert.Regexp(t, "diverged.*"+how.error+".*model.safetensors has the best weights", fail(t, statusFailed, c.in(out, flags)))
		assert.True(t, c.finished(t, t.TempDir(), "--steps "+how.best).sameBits(readUnfinished(t, out)))
		assert.Contains(t, succeed(t, with("export", out, "--out", t.TempDir())), "saved after 3 steps")
	}
}

func TestKeptWeightsFitTheBudgetAndChangeNoBit(t *testing.T) {
	t.Parallel()
	// Its embedding is copied in two pieces.
	model := generated(t, `{"model_type": "gpt2", "vocab_size": 1100, "n_embd": 256, "n_head": 4, "n_layer": 3, "n_positions": 64}`)
	c := tuningOn(model, saved(t, "a.jsonl", completions(1, 8)), "--lr 1e-4", "2")
	least := leastKiB(t, c.in(t.TempDir(), "--keep-best"))
	r := c.finished(t, t.TempDir(), fmt.Sprintf("--keep-best --memory %dKiB", least))
	assert.Positive(t, r.number("disk_written_bytes"))
	assert.Equal(t, 2.0, r.number("kept_step"))
	assert.True(t, c.unfinished(t, t.TempDir(), "").sameBits(r))
}
