//go:build unix

package main

import (
	"os"
	"syscall"
)

// warnings are what a scheduler can be told to send ahead of a time limit. Open MPI's mpirun passes SIGUSR1 on and
// waits, whereas it follows SIGTERM with SIGKILL within a second.
var warnings = []os.Signal{syscall.SIGUSR1}
