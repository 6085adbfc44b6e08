package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/testkit/isolate"
)

func TestAResumedRunFreesTheRoomOfItsFirstCheckpoint(t *testing.T) {
	t.Parallel()
	c, out := attacking(tiny.write(t), "--delta-init previous --save-every 1 --resume"), t.TempDir()
	c.unfinished(t, out, "--steps 1")
	var held []string
	look := func() {
		files, err := filepath.Glob("/proc/self/fd/*")
		assert.NoError(t, err)
		for _, file := range files {
			if path, _ := os.Readlink(file); strings.HasPrefix(path, out) {
				held = append(held, filepath.Base(path))
			}
		}
	}
	require.Zero(t, run(t.Context(), c.in(out, ""), onPrint{"epoch 2/2", look}, os.Stderr))
	assert.Contains(t, held, "metrics.jsonl")
	assert.NotContains(t, strings.Join(held, " "), ".arrow")
}

// The other tests change the whole process, and so cannot be parallel.

func TestResultsObeyTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o027))
	dir := trainOn(t, tiny.write(t), "--steps 1").dir
	for name := range snapshot(t, dir) {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o640), info.Mode(), name)
	}
}

func TestFullDiskNamesItsFlagAndOverwritesNothing(t *testing.T) {
	if isolate.Elsewhere(t) {
		return
	}
	data := stripes{28, 28, 10, 10, 1}.write(t)
	earlier := trainUnscored(t, data, "--steps 1").dir
	before := snapshot(t, earlier)
	least := fmt.Sprint("--memory ", leastKiB(t, training(data, t.TempDir(), "--steps 1", nil)), "KiB")

	limitFileSize(t, 300<<10)
	for flags, want := range map[string]string{"": "choose an --out", least: "choose an --offload-dir"} {
		assert.Contains(t, fail(t, statusFailed, training(data, earlier, "--overwrite --steps 1 "+flags, nil)), want)
		assert.Equal(t, before, snapshot(t, earlier))
	}
}

func TestASaveThatFailsLeavesTheOneBefore(t *testing.T) {
	if isolate.Elsewhere(t) {
		return
	}
	c, out := attacking(stripes{28, 28, 10, 26, 1}.write(t), "--save-every 1 --resume"), t.TempDir()
	c.unfinished(t, out, "--steps 1")
	before := snapshot(t, filepath.Join(out, "checkpoint"))

	limitFileSize(t, 300<<10)
	assert.Regexp(t, `saving a checkpoint: .*\.arrow: .*--resume goes on from it`, fail(t, statusFailed, c.in(out, "")))
	assert.True(t, assert.ObjectsAreEqual(before, snapshot(t, filepath.Join(out, "checkpoint"))))
}
