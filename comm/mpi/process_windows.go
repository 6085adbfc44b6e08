package mpi

var startedAtTerminal = func() bool { return false }

func isSocket(int) bool { return false }
