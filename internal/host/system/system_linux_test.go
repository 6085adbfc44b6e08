package system

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestNoticesTmpfs(t *testing.T) {
	inMemory, err := InMemory("/proc")
	require.NoError(t, err)
	assert.False(t, inMemory)
	if mounts, _ := os.ReadFile("/proc/mounts"); !strings.Contains(string(mounts), " /dev/shm tmpfs ") {
		t.Skip("/dev/shm is not a tmpfs")
	}
	inMemory, err = InMemory("/dev/shm/not/made/yet")
	require.NoError(t, err)
	assert.True(t, inMemory)
}

func TestWriterLeavesLittleInThePageCache(t *testing.T) {
	dir := t.TempDir()
	if inMemory, _ := InMemory(dir); inMemory {
		t.Skip("the temporary folder has no disk to drop pages to")
	}
	file, err := os.Create(filepath.Join(dir, "large"))
	require.NoError(t, err)
	defer file.Close()
	const size = 5 * dirtyBytes / 2
	_, err = NewWriter(file).Write(make([]byte, size))
	require.NoError(t, err)

	mapped, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.Munmap(mapped)) }()
	resident := make([]byte, size/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), size, uintptr(unsafe.Pointer(&resident[0])))
	require.Zero(t, errno)
	assert.LessOrEqual(t, bytes.Count(resident, []byte{1})*os.Getpagesize(), dirtyBytes)
}
