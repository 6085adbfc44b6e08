// Package mpi joins ranks that are processes, on one machine or many, through the system's MPI.
//
// A launcher (such as mpirun or srun) starts the processes. Each calls [Join], then [World.Run] as it would [comm.Run], and at
// last [World.Close] or [World.Fail]. The library is loaded at run time, so building needs neither MPI nor a C compiler.
// It may be Open MPI or of MPICH's family, which includes Intel MPI, MVAPICH and Cray MPICH. Windows is not supported.
//
// A rank is silent once another has waited for it for longer than [Options.Timeout], or MPI has failed to reach it.
// MPI cannot carry on without a rank, so that breaks the world: every Run fails with an error that names the rank and
// wraps [os.ErrDeadlineExceeded]. The process should report it, call Fail and exit, which ends the job.
//
// Ranks trust one another and the network: nothing is authenticated or encrypted.
package mpi

// Inside, the progress thread makes every call of MPI and owns all the state; other goroutines hand it functions.
// A session is one Run, and the Transport of its group. An exchange is one AllToAll, made of a stream to and from each
// other rank, which travels in pieces. Ranks tell each other how a session is ending in notices.
