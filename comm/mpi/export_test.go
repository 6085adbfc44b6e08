package mpi

import (
	"testing"
	"time"
)

// SetTerminal decides, for one test, whether the process was started at a terminal.
func SetTerminal(t *testing.T, has bool) {
	before := startedAtTerminal
	startedAtTerminal = func() bool { return has }
	t.Cleanup(func() { startedAtTerminal = before })
}

// SetTimeout changes the timeout after Join.
func (w *World) SetTimeout(timeout time.Duration) { w.timeout = timeout }

// Shrink makes pieces small and tags few, so that short tests run into both limits. Call it before Join.
func Shrink() { round, tags = 24<<10, 3 }

// ManyPieces returns a number of float32 values that takes several pieces: more than a window, after Shrink.
func ManyPieces() int { return round/4 + 60_001 }
