package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// interrupt does what a signal does, when some text is printed, and returns the command's one line of error. An epoch's
// line is printed too late to stop its own last step, so the run stops one step into the next epoch.
func interrupt(t *testing.T, when string, args []string) string {
	t.Helper()
	ctx, stop := train.WithStop(t.Context())
	var stderr strings.Builder
	require.Equal(t, statusFailed, run(ctx, args, onPrint{when, stop}, &stderr), args)
	require.Regexp(t, "^zeroshard: interrupted[^\n]*\n$", stderr.String())
	return stderr.String()
}

// abort makes a run fail with no chance to save, when some text is printed.
func abort(t *testing.T, when string, args []string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var stderr strings.Builder
	require.Equal(t, statusFailed, run(ctx, args, onPrint{when, cancel}, &stderr), args)
	require.Contains(t, stderr.String(), "interrupted")
}

// A course is a command line, but for its folder and some more flags. What it prints at done follows its weights.
type course struct {
	in   func(out, flags string) []string
	done string
}

func attacking(data, flags string) course {
	return course{func(out, more string) []string { return training(data, out, flags+" "+more, nil) }, "Scoring"}
}

// tuningOn evaluates on its own data, and must end after so many steps.
func tuningOn(model, data, flags, steps string) course {
	in := func(out, more string) []string { return tuning(model, data, out, flags+" "+more, "--eval-data", data) }
	return course{in, "after " + steps + " steps"}
}

// unfinished takes the course's steps, and returns what it has written and printed by the time that it has weights.
func (c course) unfinished(t *testing.T, out, flags string) results {
	t.Helper()
	ctx, stop := train.WithStop(t.Context())
	var stdout, stderr strings.Builder
	run(ctx, c.in(out, flags), tee{&stdout, onPrint{c.done, stop}}, &stderr)
	require.Contains(t, stderr.String(), "has the weights that were last saved", flags)
	r := readUnfinished(t, out)
	r.printed = stdout.String()
	return r
}

type tee struct {
	*strings.Builder
	onPrint
}

func (t tee) Write(p []byte) (int, error) {
	_, _ = t.Builder.Write(p)
	return t.onPrint.Write(p)
}

// assertSameSteps compares the weights, and the metrics but for time and memory.
func assertSameSteps(t *testing.T, want, got results) {
	t.Helper()
	essence := func(r results) (steps []map[string]any) {
		for _, step := range r.metrics {
			step = maps.Clone(step)
			maps.DeleteFunc(step, func(name string, _ any) bool { return name == "seconds" || strings.HasSuffix(name, "bytes") })
			steps = append(steps, step)
		}
		return steps
	}
	assert.Equal(t, essence(want), essence(got))
	assert.True(t, want.sameBits(got), "weights")
}

func copyOf(t *testing.T, dir string) string {
	t.Helper()
	to := t.TempDir()
	require.NoError(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

// stateIn returns the shared state of a run's checkpoint.
func stateIn(t *testing.T, out string) (state map[string]any) {
	t.Helper()
	extra, err := zero.ReadExtra(filepath.Join(out, "checkpoint"), 0)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(extra.Shared, &state))
	return state
}

// restated returns a copy of a run's folder, whose checkpoint has another shared state, and holds any base as the
// first release's did. The run must use Adam.
func restated(t *testing.T, out string, edit func(state map[string]any)) string {
	t.Helper()
	state, out := stateIn(t, out), copyOf(t, out)
	edit(state)
	shared, err := json.Marshal(state)
	require.NoError(t, err)
	dir := filepath.Join(out, "checkpoint")
	saved, err := checkpoint.Folder{Path: dir}.Open()
	require.NoError(t, err)
	saved.Close()
	var specs []zero.Spec
	for _, p := range saved.Params {
		specs = append(specs, zero.Spec{Name: p.Name, Shape: p.Shape, Frozen: p.Frozen})
	}
	for _, omitted := range saved.Omitted {
		folder, err := safetensors.OpenFile(omitted.Source)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, folder.Close()) })
		source, err := weights.Source(folder, omitted.Name, omitted.Shape)
		require.NoError(t, err)
		specs = append(specs, zero.Spec{Name: omitted.Name, Shape: omitted.Shape, Frozen: true, Source: source})
	}
	engine, err := zero.New(t.Context(), comm.Single(), specs, zero.Config{Rule: optim.NewAdamW(1)})
	require.NoError(t, err)
	defer engine.Abort()
	require.NoError(t, engine.Load(t.Context(), dir))
	require.NoError(t, engine.SaveWith(t.Context(), dir, zero.Extra{Shared: shared}))
	return out
}

// amplified returns a copy of a float32 model with larger weights, whose gradients overflow from the first step.
func amplified(t *testing.T, model string, factor float32) string {
	t.Helper()
	return damagedCopy(t, model, edit("model.safetensors", func(content string) string {
		file := []byte(content)
		for value := range slices.Chunk(file[8+binary.LittleEndian.Uint64(file):], 4) {
			binary.LittleEndian.PutUint32(value, math.Float32bits(factor*math.Float32frombits(binary.LittleEndian.Uint32(value))))
		}
		return string(file)
	}))
}
