package system

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/shirou/gopsutil/v4/mem"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMemoryFiguresAreInBytes(t *testing.T) {
	machine, err := mem.VirtualMemory()
	require.NoError(t, err)
	touched := bytes.Repeat([]byte{1}, 32<<20)
	for _, ask := range []func() (int64, error){AvailableMemory, PeakResident} {
		n, err := ask()
		require.NoError(t, err)
		assert.Greater(t, n, int64(len(touched)))
		assert.LessOrEqual(t, n, int64(machine.Total))
	}
	runtime.KeepAlive(touched)

	capacity, err := MemoryCapacity()
	require.NoError(t, err)
	assert.Greater(t, capacity, int64(len(touched)))
}

func TestAFolderNeedNotExist(t *testing.T) {
	dir := t.TempDir()
	assert.Equal(t, dir, Nearest(filepath.Join(dir, "a", "b")))
	t.Chdir(dir)
	assert.Equal(t, ".", Nearest(filepath.Join("a", "b")))
	free, err := FreeDisk(filepath.Join("a", "b"))
	require.NoError(t, err)
	assert.Greater(t, free, int64(1<<20))
}

func TestWriterKeepsEveryByte(t *testing.T) {
	want := make([]byte, 2*dirtyBytes+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	file, err := os.Create(filepath.Join(t.TempDir(), "large"))
	require.NoError(t, err)
	w := NewWriter(file)
	for _, piece := range [][]byte{want[:3], nil, want[3:]} {
		n, err := w.Write(piece)
		require.NoError(t, err)
		assert.Len(t, piece, n)
	}
	require.NoError(t, file.Close())
	got, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	assert.True(t, bytes.Equal(want, got))
	_, err = w.Write(want)
	assert.ErrorIs(t, err, os.ErrClosed)
}
