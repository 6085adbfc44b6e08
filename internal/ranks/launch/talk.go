package launch

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// Everything here is collective among the processes, and is called outside [Crew.Run].

// Gather returns every process's value, in order, as JSON carries it. The topic names the wait in an error.
func Gather[T any](ctx context.Context, c Crew, topic string, mine T) ([]T, error) {
	if !c.Launched() {
		return []T{mine}, nil
	}
	body, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	m := rendezvous.Handle(*c.group).Member()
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
func GatherHost[T any](ctx context.Context, c Crew, topic string, mine T) (near []T, err error) {
	all, err := Gather(ctx, c, topic, mine)
	if err != nil || !c.Launched() {
		return all, err
	}
	for _, rank := range c.host {
		near = append(near, all[rank])
	}
	return near, nil
}

// Agree fails on every process unless all have the same facts about a topic. A fact is worded to follow "rank 1 has".
// A process by itself does not call facts.
func (c Crew) Agree(ctx context.Context, topic, remedy string, facts func() ([]string, error)) error {
	if !c.Launched() {
		return nil
	}
	mine, err := facts()
	if err != nil {
		return err
	}
	all, err := Gather(ctx, c, "the comparison of "+topic, append(mine, "no more"))
	for rank, theirs := range all {
		for i := range min(len(all[0]), len(theirs)) {
			if theirs[i] != all[0][i] {
				return fmt.Errorf("ranks differ in %s: rank 0 has %s, but rank %d has %s; %s", topic, all[0][i], rank, theirs[i], remedy)
			}
		}
	}
	return err
}

// pulse is how often a process that is at work by itself tells the others so. It is well below any timeout.
const pulse = 100 * time.Millisecond

// Lead calls work on the leading process, and returns on all when that has ended. However long it takes, the others do
// not time out while the leader lives.
func (c Crew) Lead(ctx context.Context, topic string, work func() error) error {
	return c.patiently(ctx, topic, c.Leads(), work)
}

// LeadThenFollow is Lead, after which the others call work too. So what it downloads into a cache that they share is
// fetched once, even on a file system whose locks do not hold between machines.
func (c Crew) LeadThenFollow(ctx context.Context, topic string, work func() error) error {
	if err := c.Lead(ctx, topic, work); err != nil {
		return err
	}
	return c.patiently(ctx, topic, !c.Leads(), work)
}

// patiently calls work where it is due, and meets the other processes again and again until none is busy.
func (c Crew) patiently(ctx context.Context, topic string, due bool, work func() error) (err error) {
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
		case <-time.After(pulse):
			busy = true
		}
		if all, err := Gather(ctx, c, topic, busy); !slices.Contains(all, true) {
			return err
		}
	}
}
