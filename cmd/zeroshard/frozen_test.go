package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// inBFloat16 returns copies of a model whose weights are rounded: one whose file has that type, and one whose has float32.
func inBFloat16(t *testing.T, model string) (narrow, wide string) {
	t.Helper()
	narrow, wide = filepath.Join(t.TempDir(), "narrow"), filepath.Join(t.TempDir(), "wide")
	succeed(t, with("export --merge --precision bfloat16", model, "--out", narrow))
	succeed(t, with("export --merge", narrow, "--out", wide))
	return narrow, wide
}

func TestABaseStaysInItsFileAndChangesNoBit(t *testing.T) {
	t.Parallel()
	narrow, wide := inBFloat16(t, generated(t, strings.Replace(widerLlama, `"num_hidden_layers": 3`, `"num_hidden_layers": 8`, 1)))
	data := saved(t, "a.jsonl", completions(1, 8))
	const flags = "--lora-rank 2 --epochs 1 --save-every 2"
	want := tuneAndStop(t, wide, data, flags)
	misstated := damagedCopy(t, wide, replace("config.json", `"float32"`, `"bfloat16"`))
	assert.True(t, want.sameBits(tuneAndStop(t, misstated, data, flags)))

	least := leastKiB(t, tuning(narrow, data, t.TempDir(), flags))
	r := tune(t, narrow, data, fmt.Sprintf("%s --memory %dKiB", flags, least))
	base := float64(len(readFile(t, narrow, "model.safetensors")))
	assert.True(t, want.sameBits(r))
	assert.Greater(t, r.number("disk_read_bytes"), 2*base)
	assert.Less(t, r.summary["peak_bytes"].(map[string]any)["disk"], base/8)
	assert.Less(t, float64(len(readFile(t, r.dir, "checkpoint", "save-000001-rank-00000.arrow"))), base/8)
	assert.Contains(t, succeed(t, with("inspect", r.dir)), "75 frozen tensors, which are in "+narrow)
}

func TestAChangedOrMissingBaseIsRefusedByName(t *testing.T) {
	t.Parallel()
	model, out := generated(t, widerGPT2), t.TempDir()
	file := filepath.Join(model, "model.safetensors")
	resume := tuning(model, saved(t, "a.jsonl", completions(1, 8)), out, "--lora-rank 2 --quantize nf4 --resume")
	succeed(t, append(resume, "--steps", "1"))
	whole, before := readFile(t, file), snapshot(t, out)

	changed := []byte(whole)
	changed[len(changed)/2&^3] ^= 1
	writeFile(t, file, string(changed))
	assert.Contains(t, fail(t, statusFailed, resume), "that in "+file+" has other values")
	unfinished := damagedCopy(t, out, remove("summary.json"))
	assert.Contains(t, fail(t, statusFailed, with("export --merge", unfinished, "--out", t.TempDir())), "that in "+file+" has other values")
	require.NoError(t, os.Remove(file))
	assert.Contains(t, fail(t, statusFailed, resume), file)
	assert.Equal(t, before, snapshot(t, out))

	writeFile(t, file, whole)
	succeed(t, with("export --merge", unfinished, "--out", t.TempDir()))
	assert.Contains(t, succeed(t, append(resume, "--steps", "2")), "Resuming after step 1")
}

func TestTouchingTheBaseHarmsNoRun(t *testing.T) {
	t.Parallel()
	model := generated(t, widerLlama)
	args := tuning(model, saved(t, "a.jsonl", completions(1, 8)), t.TempDir(), "--lora-rank 2 --epochs 2 --resume")
	args = append(args, fmt.Sprintf("--memory=%dKiB", leastKiB(t, args)))
	touch := func() {
		assert.NoError(t, os.Chtimes(filepath.Join(model, "model.safetensors"), time.Time{}, time.Unix(1e9, 0)))
	}
	var stderr strings.Builder
	assert.Zero(t, run(t.Context(), args, onPrint{"epoch 1/2", touch}, &stderr), &stderr)
}

func TestQuantisedRunsKeepTheirBits(t *testing.T) {
	t.Parallel()
	data := saved(t, "a.jsonl", completions(1, 8))
	for flags, model := range map[string]string{
		"--lora-rank 2 --quantize nf4":                                            generated(t, widerGPT2),
		"--lora-rank 2 --quantize nf4 --ranks 2 --batch 2 --precision bfloat16":   tinyModel(t, "llama"),
		"--optimizer adamw8bit --lr 1e-4 --ranks 2 --batch 2 --stage 1 --clip 10": generated(t, widerGPT2),
	} {
		c, out := tuningOn(model, data, flags+" --epochs 2 --schedule constant", "4"), t.TempDir()
		want := c.unfinished(t, t.TempDir(), "")
		plain := tuningOn(model, data, strings.NewReplacer("--quantize nf4", "", "8bit", "").Replace(flags)+" --epochs 2 --schedule constant", "4")
		other := plain.unfinished(t, t.TempDir(), "")
		assert.False(t, want.sameBits(other), flags)
		assert.InEpsilonSlice(t, other.column("loss"), want.column("loss"), 0.1, flags)

		c.finished(t, out, fmt.Sprintf("--resume --steps 2 --memory %dKiB", leastKiB(t, c.in(t.TempDir(), ""))))
		assert.True(t, want.sameBits(c.unfinished(t, copyOf(t, out), "--resume --memory 1GiB")), flags)
		if strings.Contains(flags, "8bit") {
			assert.Contains(t, succeed(t, plain.in(out, "--resume --optimizer adamw")), `--optimizer was "adamw8bit", and is now "adamw"`)
		}
	}
	assert.Contains(t, fail(t, statusFailed, tuning(tinyModel(t, "llama"), data, t.TempDir(), "--quantize nf4")), "give --lora-rank")
}
