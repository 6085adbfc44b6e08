package main

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/testkit/isolate"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// hollow returns the folder of a model whose weights are a hole in their file, and so take no room.
func hollow(t *testing.T, config string) string {
	t.Helper()
	dir, specs := unweighted(t, config)
	entries, size := map[string]any{}, int64(0)
	for _, spec := range specs {
		end := size + 2*sizing.Elements(spec)
		entries[spec.Name], size = map[string]any{"dtype": "BF16", "shape": spec.Shape, "data_offsets": []int64{size, end}}, end
	}
	header, err := json.Marshal(entries)
	require.NoError(t, err)
	path := filepath.Join(dir, "model.safetensors")
	writeFile(t, path, string(binary.LittleEndian.AppendUint64(nil, uint64(len(header))))+string(header))
	require.NoError(t, os.Truncate(path, int64(8+len(header))+size))
	return dir
}

func TestTooLittleDiskIsFoundBeforeAWeightIsRead(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	if free, err := system.FreeDisk(root); err != nil || free > 1<<40 {
		t.Skip("the disk may have room for the state of 70 billion parameters")
	}
	complaint := fail(t, statusFailed, tuning(hollow(t, llama70B), saved(t, "a.txt", prose(1, 20)), filepath.Join(root, "run"), "--memory 4GiB"))
	assert.Regexp(t, `of free space, and needs 1.0 TiB .* another --offload-dir`, complaint)
	assert.Empty(t, snapshot(t, root))
}

// This test changes the whole process, and so cannot be parallel.
func TestDiskThatFillsStopsTuningBeforeItsFirstStep(t *testing.T) {
	if isolate.Elsewhere(t) {
		return
	}
	model, short, long := generated(t, widerGPT2), saved(t, "a.txt", prose(1, 20)), saved(t, "b.txt", prose(1, 20_000))
	earlier := tuneAndStop(t, tinyModel(t, "gpt2"), short, "--steps 1").dir
	before, least := snapshot(t, earlier), tuningAtLeast(t, model, short, "")

	limitFileSize(t, 300<<10)
	for data, flags := range map[string]string{short: least, long: ""} {
		var stdout, stderr strings.Builder
		assert.Equal(t, statusFailed, run(t.Context(), tuning(model, data, earlier, "--overwrite "+flags), &stdout, &stderr))
		assert.Contains(t, stderr.String(), "choose an --offload-dir")
		assert.NotContains(t, stdout.String(), "Fine-tuning")
		assert.Equal(t, before, snapshot(t, earlier))
	}
}

// limitFileSize makes the disk seem full to any file beyond a size, until the test ends.
func limitFileSize(t *testing.T, bytes uint64) {
	t.Helper()
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: bytes, Max: limit.Max}))
	t.Cleanup(func() { assert.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)) })
}

func TestOffloadDirInRAMIsNoticed(t *testing.T) {
	t.Parallel()
	inMemory, _ := system.InMemory("/dev/shm")
	if free, _ := system.FreeDisk("/dev/shm"); !inMemory || free < 60<<20 {
		t.Skip("/dev/shm is not a tmpfs with room")
	}
	model, data := generated(t, widerGPT2), saved(t, "a.txt", prose(1, 5))
	const flags = "--seq 8 --batch 1 --steps 1 --offload-dir /dev/shm"
	assert.Contains(t, tune(t, model, data, tuningAtLeast(t, model, data, flags)+flags).printed, "Warning: /dev/shm is in RAM")
	assert.NotContains(t, tune(t, tinyModel(t, "gpt2"), data, flags).printed, "Warning", "nothing is offloaded")
}
