// Package launch is the processes of one job: a single one that holds every rank, or those that a launcher such as
// mpirun started, with a rank in each. Code above it is the same for both.
//
// The process with rank 0 leads: it alone prints, and writes results.
package launch

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
)

// A Crew is one process's handle on all of a job's. The zero Crew is a process by itself.
type Crew struct {
	group *comm.Group // of the processes; nil for one by itself
	host  []int       // the ranks on this machine

	// Share is this process's part of its machine. It is zero for a process by itself.
	Share Share
}

// Launched reports whether there are several processes.
func (c Crew) Launched() bool { return c.group != nil }

// Rank returns this process's number, which is that of its first rank.
func (c Crew) Rank() int {
	if !c.Launched() {
		return 0
	}
	return c.group.Rank()
}

// HostRank returns this process's number among those on its machine.
func (c Crew) HostRank() int { return max(slices.Index(c.host, c.Rank()), 0) }

// Leads reports whether this is the process that prints and writes.
func (c Crew) Leads() bool { return c.Rank() == 0 }

// Ranks returns how many ranks a job that would like so many has, in all and in this process.
func (c Crew) Ranks(wanted int) (all, local int) {
	if !c.Launched() {
		return wanted, wanted
	}
	return c.group.Size(), 1
}

// Run calls body on each of this process's ranks, of so many in all. It is collective.
func (c Crew) Run(ctx context.Context, ranks int, body func(context.Context, comm.Group) error) error {
	if !c.Launched() {
		return comm.Run(ctx, ranks, body)
	}
	err := body(ctx, *c.group)
	if err != nil {
		c.group.Close(err) // The others hear why now, and not after this process has tidied up.
	}
	return err
}
