package comm

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// MaxRanks is the most ranks that [Run] starts.
const MaxRanks = 1024

// Run calls body on each of a number of ranks, each on its own goroutine, and waits for them all.
//
// An error or a panic on one rank cancels the others' context and ends their waits. Run returns the error of the
// rank where the trouble began, which wraps a [*RankError].
func Run(ctx context.Context, ranks int, body func(ctx context.Context, group Group) error) error {
	if ranks < 1 || ranks > MaxRanks {
		return fmt.Errorf("cannot run %d ranks: the number must be from 1 to %d", ranks, MaxRanks)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	hub := newHub(ranks)
	errs := make([]error, ranks)
	var first error
	var once sync.Once
	var running sync.WaitGroup
	for rank := range ranks {
		running.Go(func() {
			group := NewGroup(hub.seat(rank))
			err := errors.New("its goroutine exited") // stands if body calls runtime.Goexit, as a failing test does
			defer func() {
				if err != nil {
					errs[rank] = rendezvous.Attribute(rank, err)
					once.Do(func() { first = errs[rank] })
				}
				group.Close(errs[rank])
				if origin, failed := errors.AsType[*RankError](errs[rank]); failed {
					cancel(origin)
				}
			}()
			err = fault.Recover(func() error { return body(ctx, group) })
		})
	}
	running.Wait()
	// The first rank to return may only have heard of another's failure, and that one knows more.
	if origin, failed := errors.AsType[*RankError](first); failed && origin.Rank < ranks && errs[origin.Rank] != nil {
		return errs[origin.Rank]
	}
	return first
}
