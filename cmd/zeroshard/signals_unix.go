//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
)

// warnings returns the signals that ask for a stop and never kill. A scheduler can be told to send SIGUSR1 ahead of a time
// limit: Open MPI's mpirun passes it on and waits, whereas it follows SIGTERM with SIGKILL within a second. A terminal
// that closes may send SIGHUP more than once.
func warnings() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) { // as under nohup
		return []os.Signal{syscall.SIGUSR1}
	}
	return []os.Signal{syscall.SIGUSR1, syscall.SIGHUP}
}
