//go:build linux && !race

package main

import (
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARunOutlivesTheReaderOfItsOutput(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	require.NoError(t, reader.Close())
	out := t.TempDir()
	cmd := itself(t, training(tiny.write(t), out, endless, nil))
	cmd.Stdout = writer
	v := startVictim(t, cmd, out)
	v.untilStep(t, 4) // An epoch's line has been printed.
	v.end(t, syscall.SIGINT)
	assertSavedAndSaidSo(t, v)
}

func TestAHangupSavesTheRun(t *testing.T) {
	t.Parallel()
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("the run would ignore SIGHUP, as this process does")
	}
	out := t.TempDir()
	v := startVictim(t, itself(t, training(tiny.write(t), out, endless, nil)), out)
	v.untilStep(t, 1)
	v.end(t, syscall.SIGHUP)
	assertSavedAndSaidSo(t, v)
}

func TestARunUnderNohupOutlivesAHangup(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-c", `trap "" HUP && exec "$0" "$@"`, os.Args[0]}, training(tiny.write(t), out, endless, nil)...)...)
	cmd.Env = os.Environ()
	v := startVictim(t, cmd, out)
	v.untilStep(t, 1)
	require.NoError(t, v.Process.Signal(syscall.SIGHUP))
	v.untilStep(t, logged(out)+50)
	v.end(t, syscall.SIGINT)
	assertSavedAndSaidSo(t, v)
}
