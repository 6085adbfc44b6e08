package launch

import (
	"context"
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/mpi"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// A World is the processes that a launcher started, as comm/mpi has them.
type World interface {
	Rank() int
	Size() int
	LocalRanks() []int
	Run(ctx context.Context, body func(context.Context, comm.Group) error) error
	Close() error
	Fail(status int)
}

// A Launcher is what started this process as one of several.
type Launcher struct {
	// Rank and HostRank are the process's numbers in the job and on its machine, which are known before it joins.
	Rank, HostRank int
	Join           func(mpi.Options) (World, error)
}

// Detect returns the launcher that started this process as one of several, or nil if none did.
func Detect() *Launcher {
	if !mpi.Launched() {
		return nil
	}
	return &Launcher{
		// Slurm's come last: under an mpirun within its job, they are those of mpirun's daemon.
		Rank:     number("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID"),
		HostRank: number("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"),
		Join:     func(o mpi.Options) (World, error) { return mpi.Join(o) },
	}
}

// number returns the first of some variables that holds one, or else 0.
func number(names ...string) int {
	for _, name := range names {
		if n, err := strconv.Atoi(os.Getenv(name)); err == nil {
			return n
		}
	}
	return 0
}

// grace is how long a process that leaves an error to another stays alive, since a launcher ends the job when one fails.
// Open MPI takes two seconds over that.
const grace = 3 * time.Second

// Run joins the other processes, and calls body on each. If one fails, the others' context ends, and all return its
// error. One of them gives that to complain first, and then the launcher may end them all, with the error's status.
func (l Launcher) Run(ctx context.Context, o mpi.Options, body func(context.Context, Processes) error, complain func(error), status func(error) int) error {
	before, _ := system.PeakResident() // Where this fails, so does the run's summary.
	world, err := l.Join(o)
	if err != nil {
		// There is no asking the others. The machine's first process has most likely met the same and ended the job.
		if l.HostRank == 0 || outlives(ctx, grace) {
			complain(err)
		}
		return err
	}
	after, _ := system.PeakResident()

	var own error
	err = world.Run(ctx, func(ctx context.Context, group comm.Group) error {
		p := Processes{group: &group, host: world.LocalRanks()}
		if p.Share, own = p.share(ctx); own == nil {
			p.Share.Library = sizing.LibraryBytes(after-before, len(p.host))
			own = body(ctx, p)
		}
		return own
	})
	if err != nil {
		if speaks(ctx, world.Rank(), world.Size(), err) {
			complain(plainest(err, own))
		}
		world.Fail(status(err))
		return err
	}
	if err = world.Close(); err != nil && speaks(ctx, world.Rank(), world.Size(), err) {
		complain(err)
	}
	return err
}

// speaks reports whether a rank is the one to tell of an error. That is rank 0, unless a rank went silent: then
// others may have too, so the survivors take turns, and the launcher ends the rest when the first has spoken and gone.
func speaks(ctx context.Context, rank, size int, err error) bool {
	silent, found := silentRank(err)
	if !found {
		return rank == 0
	}
	turn := rank
	if rank == silent {
		turn = size - 1
	} else if rank > silent {
		turn--
	}
	return turn == 0 || outlives(ctx, time.Duration(turn)*grace)
}

// silentRank finds the rank that was waited for in vain, even where another failure came first.
func silentRank(err error) (rank int, found bool) {
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		err = several.Unwrap()[len(several.Unwrap())-1]
	}
	if blamed, ok := errors.AsType[*comm.RankError](err); ok && errors.Is(blamed, os.ErrDeadlineExceeded) {
		return blamed.Rank, true
	}
	return 0, false
}

// outlives waits, and reports whether the process was left alone meanwhile.
func outlives(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait):
		return true
	case <-ctx.Done():
		return false
	}
}

// plainest leaves out the rank where an error began, if this one met the same by itself.
func plainest(err, own error) error {
	if origin, ok := errors.AsType[*comm.RankError](err); ok && own != nil && origin.Err.Error() == own.Error() {
		return own
	}
	return err
}

// Interrupted reports whether a context has ended for a reason of this process's own, and not for another's failure.
func Interrupted(ctx context.Context) bool {
	_, heard := errors.AsType[*comm.RankError](context.Cause(ctx))
	return ctx.Err() != nil && !heard
}
