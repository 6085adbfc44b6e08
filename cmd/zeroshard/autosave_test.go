package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/train"
)

// A slowEpoch is a run's output and its clock, on which the first of two epochs takes an hour and the rest no time.
// So a save is due after step 4. It calls second as the second epoch ends.
type slowEpoch struct {
	strings.Builder
	now    time.Time
	second func()
}

func (s *slowEpoch) Write(p []byte) (int, error) {
	_, _ = onPrint{"epoch 1/2", func() { s.now = s.now.Add(time.Hour) }}.Write(p)
	_, _ = onPrint{"epoch 2/2", s.second}.Write(p)
	return s.Builder.Write(p)
}

func (s *slowEpoch) run(ctx context.Context, args []string) int {
	return run(train.WithClock(ctx, func() time.Time { return s.now }), args, s, &s.Builder)
}

func TestARunSavesByTheClock(t *testing.T) {
	t.Parallel()
	for name, c := range shortCourses(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, want := t.TempDir(), c.unfinished(t, t.TempDir(), "")
			ctx, kill := context.WithCancel(t.Context())
			defer kill()
			require.Equal(t, statusFailed, (&slowEpoch{second: kill}).run(ctx, c.in(out, "")))
			assert.Equal(t, 4.0, stateIn(t, out)["step"])
			assertSameSteps(t, want, c.unfinished(t, out, "--resume"))

			out = t.TempDir()
			checkpoint := filepath.Join(out, "checkpoint")
			require.Zero(t, (&slowEpoch{second: func() { assert.DirExists(t, checkpoint) }}).run(t.Context(), c.in(out, "")))
			assert.NoDirExists(t, checkpoint, "nobody asked for it")
			assertSameSteps(t, want, readRun(t, out))
		})
	}
}

func TestNoOlderCheckpointOutlastsTheWeights(t *testing.T) {
	t.Parallel()
	c, out := shortCourses(t)["finetune"], t.TempDir()
	ctx, stop := train.WithStop(t.Context())
	clock := &slowEpoch{second: func() { assert.DirExists(t, filepath.Join(out, "checkpoint")) }}
	ctx = train.WithClock(ctx, func() time.Time { return clock.now })
	require.Equal(t, statusFailed, run(ctx, c.in(out, ""), io.MultiWriter(clock, onPrint{c.done, stop}), io.Discard))
	assert.FileExists(t, filepath.Join(out, "model.safetensors"))
	assert.NoDirExists(t, filepath.Join(out, "checkpoint"), "export would take it for the latest")
}

func TestAFailedSaveByTheClockIsAWarning(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	obstacle := filepath.Join(out, "checkpoint")
	clock := &slowEpoch{second: func() { assert.NoError(t, os.Remove(obstacle)) }}
	stdout := onPrint{"epoch 1/2", func() {
		clock.now = clock.now.Add(time.Hour)
		writeFile(t, obstacle, "")
	}}
	ctx := train.WithClock(t.Context(), func() time.Time { return clock.now })
	require.Zero(t, run(ctx, training(tiny.write(t), out, "", nil), io.MultiWriter(stdout, clock), io.Discard))
	assert.Contains(t, clock.String(), "Warning: step 4 is not saved, and the run goes on")
}

func TestARunSavesBeforeItFailsOnAMissingPicture(t *testing.T) {
	t.Parallel()
	data, out := shades(t, 6, "dark", "grey", "light"), t.TempDir()
	c := attacking(data, "--size 8 --batch 3 --in-order --delta-init previous")
	for _, name := range []string{"grey/1.png", "light/4.png"} { // of either rank
		picture, away := filepath.Join(data, name), filepath.Join(t.TempDir(), "away")
		var stderr strings.Builder
		move := onPrint{"epoch 1/2", func() { assert.NoError(t, os.Rename(picture, away)) }}
		require.Equal(t, statusFailed, run(t.Context(), c.in(out, "--overwrite"), move, &stderr))
		assert.Regexp(t, filepath.Base(name)+".*step [45] is saved", stderr.String())
		assert.Len(t, readMetrics(t, out), int(stateIn(t, out)["step"].(float64)))
		require.NoError(t, os.Rename(away, picture))
		assertSameSteps(t, c.unfinished(t, t.TempDir(), ""), c.unfinished(t, out, "--resume"))
	}
}
