package mpi

import "time"

// SetTimeout changes the timeout after Join.
func (w *World) SetTimeout(timeout time.Duration) { w.timeout = timeout }

// Shrink makes pieces small and tags few, so that short tests run into both limits. Call it before Join.
func Shrink() { round, tags = 24<<10, 3 }
