// Package comm joins the ranks of a training job.
//
// A rank is one copy of the training loop. A [Group] is one rank's view of them all; engines and operators that
// share a group take turns on it. [Run] makes a group of goroutines, and [NewGroup] makes one over any [Transport].
//
// A collective call is one that every rank must make, in the same order. While a rank waits in one, it serves what
// other ranks ask of it. Ranks that wait for different things get an error, and do not hang.
package comm
