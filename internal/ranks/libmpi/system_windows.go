package libmpi

import (
	"errors"
	"time"
)

func load(string) (func(string) uintptr, error) {
	return nil, errors.New("MPI is not supported on Windows")
}

// No library is ever loaded, so the rest is never called.

func shielded(f func()) { f() }

// Yield does nothing.
func Yield() {}

// Nap sleeps.
func Nap(d time.Duration) { time.Sleep(d) }
