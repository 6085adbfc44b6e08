package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/internal/host/system"
)

func TestDiskIsCheckedForAllTheProcessesThatShareIt(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	if free, err := system.FreeDisk(root); err != nil || free > 1<<40 {
		t.Skip("the disk may have room for the state of 70 billion parameters")
	}
	model, data := hollow(t, llama70B), saved(t, "a.txt", prose(1, 20))
	in := func(dir string) []string {
		return tuning(model, data, filepath.Join(root, "run"), "--memory 8GiB --offload-dir", filepath.Join(root, dir))
	}
	assert.Regexp(t, `needs 1.0 TiB for what exceeds the memory budgets of this machine's ranks`, launcherRun(simulated).fail(t, statusFailed, in("a"), in("b")))
}
