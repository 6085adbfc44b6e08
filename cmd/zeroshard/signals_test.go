//go:build linux && !race

package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestASignalSavesARunWhoseReaderItEnded(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	out := t.TempDir()
	cmd := itself(t, training(tiny.write(t), out, "--epochs 300000 --batch 13", nil)) // Each step prints its epoch's line.
	cmd.Stdout = writer
	v := startVictim(t, cmd, out)
	for lines := bufio.NewScanner(reader); !strings.HasPrefix(lines.Text(), "epoch"); {
		require.True(t, lines.Scan())
	}

	// In a full pipe the run waits to print, and so is sure to meet its end before it saves.
	size, err := unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)
	require.NoError(t, err)
	go func() { _, _ = writer.Write(make([]byte, 2*size)) }() // It fails once the reader has gone.
	v.until(t, func() bool {
		before := logged(out)
		time.Sleep(echo)
		return logged(out) == before
	})
	require.NoError(t, v.Process.Signal(syscall.SIGINT))
	require.Eventually(t, func() bool { return ignores(v.Process.Pid, syscall.SIGPIPE) }, time.Minute, time.Millisecond)
	require.NoError(t, reader.Close())
	assertSavedAndSaidSo(t, v)
}

// ignores is true of a process that has ended, too.
func ignores(pid int, signal syscall.Signal) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, lives := strings.Cut(string(status), "SigIgn:")
	var mask uint64
	_, _ = fmt.Sscanf(rest, "%x", &mask)
	return !lives || mask>>(signal-1)&1 == 1
}
