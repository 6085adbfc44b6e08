// Package sizing shares a process's memory budget out among the Go runtime, activations and engines, and says what
// will then lie where. A run and its plan both come from here, so they cannot disagree.
package sizing

import (
	"context"
	"fmt"
	"runtime"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A Workload is a model, and the largest pass that a rank makes through it.
type Workload struct {
	Specs []zero.Spec
	// Lease is the number of elements in the largest weight that is leased at once.
	Lease int
	// Tied names a weight that is both the embedding and the head, if there is one.
	Tied string
	// Heap is what the caller keeps on the Go heap while the engines exist. Before then, it may have Prelude.
	Heap, Prelude int64
	// Sequel is the least budget of what the process goes on to do once the engines are gone.
	Sequel int64
	// Slack is more working memory, for passes that are smaller than the rehearsed one and yet pack worse.
	Slack int64
	// Thrifts is the number of ways to make the pass, at least 1. Each recomputes more than the one before, and
	// keeps less. Rehearse makes it in one of them, on a device where every value reads as zero.
	Thrifts  int
	Rehearse func(ctx context.Context, engine *zero.Engine, memory ops.Options, thrift int) error
}

// A Job is a workload and how it is run.
type Job struct {
	Workload
	Config zero.Config // but for Memory and ChunkBytes
	Ranks  int
	Local  int // ranks in one process
	Passes int // in a step

	Library int64   // resident in each process for MPI, which the Go runtime does not count
	Choice  *Choice // nil for whatever suits the budget
}

// Sizes are one process's, in bytes, but for those that say they are a rank's.
type Sizes struct {
	Budget, Least int64
	Peak          int64 // resident
	Runtime       int64 // the part of Peak that is the program, the Go heap and MPI
	Saving        int64 // the part that a checkpoint passes through, which is in neither that heap nor the pool
	Threads       int   // that the process may run at once, each with scratch memory on the Go heap
	Pool          int64 // the pool's cap
	Disk          int64 // set aside for what the pool spills; 0 if all fits

	Choice
	// A rank's.
	Activations nn.ActivationSize
	Engine      zero.Footprint
	Lease       int64
}

// A TooSmall is the error of a budget in which the job cannot run.
type TooSmall struct{ Budget, Least int64 }

func (e *TooSmall) Error() string {
	return fmt.Sprintf("a memory budget of %s is too small: the least that would do is %s",
		humanize.IBytes(uint64(e.Budget)), humanize.IBytes(uint64(e.Least)))
}

// Fit sizes a job for a budget. It takes the least thrift with which everything fits in memory, and failing that the
// most, to leave room for hiding the disk. If the error is a [*TooSmall], the sizes are those of the least budget.
func Fit(ctx context.Context, job Job, budget int64) (Sizes, error) {
	activations, err := job.rehearse(ctx)
	if err != nil {
		return Sizes{}, err
	}
	chunkings, err := job.chunkings()
	if err != nil {
		return Sizes{}, err
	}
	thriftiest, finest := job.Thrifts-1, chunkings[len(chunkings)-1]
	threads := min(runtime.GOMAXPROCS(0), 2)
	outside := job.runtime(finest, threads) + job.saving()
	sized := func(c chunking, thrift int) Sizes {
		return Sizes{
			Choice: Choice{c.bytes, thrift}, Engine: c.Footprint, Lease: offload.PageSize(4 * job.Lease), Activations: activations[thrift],
		}
	}
	local := int64(job.Local)
	least := max(outside+local*sized(finest, thriftiest).pinned(), outside+job.Prelude, job.Sequel)
	least = offload.PageSize(int(least))
	if budget < least {
		err, budget = &TooSmall{budget, least}, least
	}

	// More threads may have a quarter of what is to spare.
	threads = int(min(int64(runtime.GOMAXPROCS(0)), int64(threads)+(budget-least)/4/perThread))
	outside = job.runtime(finest, threads) + job.saving()

	s := choose(chunkings, job.Thrifts, (budget-outside)/local, sized)
	for _, c := range chunkings {
		if job.Choice != nil && job.Choice.ChunkBytes == c.bytes {
			s = sized(c, job.Choice.Thrift)
		}
	}
	s.Budget, s.Least, s.Threads, s.Pool = budget, least, threads, budget-outside
	s.Runtime, s.Saving = job.runtime(finest, threads), job.saving()
	if local*(s.pinned()+s.stored()) > s.Pool {
		s.Disk = local * s.stored()
	}
	s.Peak = min(budget, outside+max(job.poolPeak(s), job.Prelude))
	return s, err
}

// choose picks the sizes for a rank with so much room in the pool.
func choose(chunkings []chunking, thrifts int, room int64, sized func(chunking, int) Sizes) Sizes {
	for thrift := range thrifts {
		if s := sized(chunkings[0], thrift); s.pinned()+s.stored() <= room {
			return s
		}
	}
	// What an engine pins is a few chunks. As much again must be on its way in, and as much on its way out.
	var s Sizes
	for _, c := range chunkings {
		if s = sized(c, thrifts-1); s.pinned()+2*s.Engine.Least <= room {
			break
		}
	}
	return s
}

// pinned is the room that a rank must be sure of.
func (s Sizes) pinned() int64 { return s.working() + s.Engine.Least + s.Lease }

func (s Sizes) working() int64 { return s.Activations.Need().Pinned }

// stored is what a rank keeps in whichever tier has room.
func (s Sizes) stored() int64 { return s.Engine.Kept() + s.Activations.Need().Stored }
