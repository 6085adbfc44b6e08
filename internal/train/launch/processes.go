// Package launch is the processes of one job: a single one that holds every rank, or those that a launcher such as
// mpirun started, with a rank in each. Code above it is the same for both.
//
// The process with rank 0 leads: it alone prints, and writes results.
package launch

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// Processes is one process's handle on all of a job's. The zero value is a process by itself.
type Processes struct {
	group *comm.Group // of the processes; nil for one by itself
	host  []int       // the ranks on this machine

	// Share is this process's part of its machine. It is zero for a process by itself.
	Share Share
}

// Launched reports whether there are several processes.
func (p Processes) Launched() bool { return p.group != nil }

// Rank returns this process's number, which is that of its first rank.
func (p Processes) Rank() int {
	if !p.Launched() {
		return 0
	}
	return p.group.Rank()
}

// HostRank returns this process's number among those on its machine.
func (p Processes) HostRank() int { return max(slices.Index(p.host, p.Rank()), 0) }

// Leads reports whether this is the process that prints and writes.
func (p Processes) Leads() bool { return p.Rank() == 0 }

// Ranks returns how many ranks a job that would like so many has, in all and in this process.
func (p Processes) Ranks(wanted int) (all, local int) {
	if !p.Launched() {
		return wanted, wanted
	}
	return p.group.Size(), 1
}

// Run calls body on each of this process's ranks, of so many in all. It is collective.
func (p Processes) Run(ctx context.Context, ranks int, body func(context.Context, comm.Group) error) error {
	if !p.Launched() {
		return comm.Run(ctx, ranks, body)
	}
	err := body(ctx, *p.group)
	if err != nil {
		p.group.Close(err) // The others hear why now, and not after this process has tidied up.
	}
	return err
}

// Everything below is collective among the processes, and is called outside [Processes.Run].

// Gather returns every process's value, in order, as JSON carries it. The topic names the wait in an error.
func Gather[T any](ctx context.Context, p Processes, topic string, mine T) ([]T, error) {
	if !p.Launched() {
		return []T{mine}, nil
	}
	body, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	m := rendezvous.Handle(*p.group).Member()
	m.Lock()
	defer m.Unlock()
	posts, err := m.Wait(ctx, rendezvous.Request{Urgency: rendezvous.Together, Call: topic}, func() []byte { return body })
	if err != nil {
		return nil, err
	}
	all := make([]T, len(posts))
	for rank, post := range posts {
		if err := json.Unmarshal(post.Body, &all[rank]); err != nil {
			return nil, fmt.Errorf("cannot understand rank %d (%w); run one version of the program on all ranks", rank, err)
		}
	}
	return all, nil
}

// GatherHost is Gather, but returns only the values of the processes on this machine.
func GatherHost[T any](ctx context.Context, p Processes, topic string, mine T) (near []T, err error) {
	all, err := Gather(ctx, p, topic, mine)
	if err != nil || !p.Launched() {
		return all, err
	}
	for _, rank := range p.host {
		near = append(near, all[rank])
	}
	return near, nil
}

// Agree fails on every process unless all have the same facts about a topic. A fact is worded to follow "rank 1 has".
// A process by itself does not call facts.
func (p Processes) Agree(ctx context.Context, topic, remedy string, facts func() ([]string, error)) error {
	if !p.Launched() {
		return nil
	}
	mine, err := facts()
	if err != nil {
		return err
	}
	all, err := Gather(ctx, p, "the comparison of "+topic, append(mine, "no more"))
	for rank, theirs := range all {
		for i := range min(len(all[0]), len(theirs)) {
			if theirs[i] != all[0][i] {
				return fmt.Errorf("ranks differ in %s: rank 0 has %s, but rank %d has %s; %s", topic, all[0][i], rank, theirs[i], remedy)
			}
		}
	}
	return err
}

// heartbeat is how often a process that is at work by itself tells the others so. It is well below any timeout.
const heartbeat = 100 * time.Millisecond

// Lead calls work on the leading process, and returns on all when that has ended. However long it takes, the others do
// not time out while the leader lives.
func (p Processes) Lead(ctx context.Context, topic string, work func() error) error {
	return p.withHeartbeat(ctx, topic, p.Leads(), work)
}

// LeadThenFollow is Lead, after which the others call work too. So what it downloads into a cache that they share is
// fetched once, even on a file system whose locks do not hold between machines.
func (p Processes) LeadThenFollow(ctx context.Context, topic string, work func() error) error {
	if err := p.Lead(ctx, topic, work); err != nil {
		return err
	}
	return p.withHeartbeat(ctx, topic, !p.Leads(), work)
}

// withHeartbeat calls work where it is due, and meets the other processes again and again until none is busy.
func (p Processes) withHeartbeat(ctx context.Context, topic string, due bool, work func() error) (err error) {
	var failed error
	done := make(chan struct{})
	go func() {
		defer close(done)
		if due {
			failed = fault.Recover(work)
		}
	}()
	defer func() {
		<-done
		err = cmp.Or(failed, err)
	}()
	for {
		busy := false
		select {
		case <-done:
			if failed != nil {
				return failed
			}
		case <-time.After(heartbeat):
			busy = true
		}
		if all, err := Gather(ctx, p, topic, busy); !slices.Contains(all, true) {
			return err
		}
	}
}
