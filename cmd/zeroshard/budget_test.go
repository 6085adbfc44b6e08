package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// tuningAtLeast returns the flag for the least budget of a run, having checked that one KiB less is refused. A sample
// must fill --seq.
func tuningAtLeast(t *testing.T, model, data, flags string, args ...string) string {
	t.Helper()
	least := leastKiB(t, tuning(model, data, t.TempDir(), flags, args...))
	assert.Regexp(t, leastMemory, fail(t, statusFailed, tuning(model, data, t.TempDir(), fmt.Sprint("--memory ", least-1, "KiB ", flags), args...)))
	return fmt.Sprint(" --memory ", least, "KiB ")
}

func TestTuningAtTheLeastBudgetUsesTheDiskAndGivesTheSameBits(t *testing.T) {
	t.Parallel()
	gpt2, llama := generated(t, widerGPT2), generated(t, widerLlama)
	text, padded := saved(t, "a.txt", prose(1, 4)), saved(t, "a.jsonl", completions(1, 4)+`{"prompt": "a", "completion": "`+strings.Repeat("x y ", 24)+`"}`)
	for _, c := range []struct{ model, data, flags string }{
		{gpt2, text, "--seq 8 --batch 3 --dropout 0.1"},
		{gpt2, padded, "--batch 2 --ranks 2 --precision bfloat16 --dropout 0.1 --eval-every 1"},
		{gpt2, padded, "--batch 1 --ranks 3 --stage 1 --optimizer sgd --freeze wte"},
		{gpt2, text, "--seq 8 --batch 1 --ranks 2 --accumulate 2 --stage 2 --precision float16 --loss-scale 8"},
		{llama, padded, "--batch 2 --lora-rank 2 --dropout 0.1"},
	} {
		t.Run(c.flags, func(t *testing.T) {
			t.Parallel()
			flags := c.flags + " --steps 2 --eval-data"
			limited := tune(t, c.model, c.data, tuningAtLeast(t, c.model, c.data, flags, c.data)+flags, c.data)
			assert.Positive(t, limited.summary["disk_written_bytes"])
			assert.Positive(t, limited.summary["disk_read_bytes"])
			assert.Zero(t, limited.summary["skipped_steps"])
			assert.Len(t, snapshot(t, limited.dir), 8, "no swap file is left")

			unlimited := tuneAndStop(t, c.model, c.data, flags, c.data)
			assert.Zero(t, unlimited.metrics[0]["disk_bytes"])
			assert.True(t, unlimited.sameBits(limited))
			for _, field := range []string{"loss", "grad_norm", "eval_loss"} {
				assert.Equal(t, unlimited.column(field), limited.column(field), field)
			}
		})
	}
}

// An event is a span of a trace, in microseconds.
type event struct {
	Ph, Cat string
	Tid     int
	Ts, Dur float64
}

func TestTraceNestsOnEachRow(t *testing.T) {
	t.Parallel()
	model, data, trace := generated(t, widerGPT2), saved(t, "a.txt", prose(1, 5)), filepath.Join(t.TempDir(), "trace.json")
	const flags = "--seq 8 --batch 1 --ranks 2 --steps 2"
	tuneAndStop(t, model, data, tuningAtLeast(t, model, data, flags)+flags, "--trace", trace)
	var file struct{ TraceEvents []event }
	require.NoError(t, json.Unmarshal([]byte(readFile(t, trace)), &file))
	assert.Subset(t, strings.Split(readFile(t, trace), `"`), []string{"rank 0", "rank 1"})

	events, categories := file.TraceEvents, map[string]bool{}
	slices.SortFunc(events, func(a, b event) int { return cmp.Or(cmp.Compare(a.Ts, b.Ts), cmp.Compare(b.Dur, a.Dur)) })
	const rounding = 0.002
	open := map[int][]float64{} // for each row, the ends of the spans that have begun
	for _, e := range events {
		if e.Ph != "X" {
			continue
		}
		categories[e.Cat] = true
		ends := open[e.Tid]
		for len(ends) > 0 && ends[len(ends)-1] <= e.Ts+rounding {
			ends = ends[:len(ends)-1]
		}
		require.True(t, len(ends) == 0 || e.Ts+e.Dur <= ends[len(ends)-1]+rounding, "%+v outlasts the span that it starts in", e)
		open[e.Tid] = append(ends, e.Ts+e.Dur)
	}
	assert.Equal(t, map[string]bool{"compute": true, "transfer": true, "wait": true}, categories)
}
