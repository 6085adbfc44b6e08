package mpi

// Shrink makes pieces small and tags few, so that short tests run into both limits. Call it before Join.
func Shrink() { round, tags = 24<<10, 3 }
