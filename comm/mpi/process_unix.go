//go:build unix

package mpi

import (
	"os"

	"golang.org/x/sys/unix"
)

// startedAtTerminal reports whether this process has a terminal that was made for another, such as a shell.
var startedAtTerminal = func() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	leader, _ := unix.Getsid(0)
	return leader != os.Getpid()
}

func isSocket(descriptor int) bool {
	var info unix.Stat_t
	return unix.Fstat(descriptor, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFSOCK
}
