package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeroshard/zeroshard/comm"
)

// Options are the settings of [Join]. The zero Options are the defaults.
type Options struct {
	// Library is the path or name of MPI's shared library. If it is empty, Join finds the one that belongs to the
	// launcher: in LD_LIBRARY_PATH, beside the mpiexec in PATH, or among the system's.
	Library string
	// Timeout is the longest that any call waits for another rank. 0 means 30 minutes.
	Timeout time.Duration
}

// A World is this process's place among those that a launcher started.
type World struct {
	rank, size int
	host       []int
	timeout    time.Duration
	launch     launch
	pump       *pump // nil in a process that runs alone, without MPI

	mu       sync.Mutex // held by Run and Close
	sessions int
	closed   bool
}

// MPI can be started once in a process.
var tried, joined atomic.Bool

// Join starts MPI and meets the other processes. It fails if there is no usable library, or if MPI does not count as
// many processes as the launcher started, and cannot be tried again.
//
// A process that was not [Launched] is a world of one rank, and needs no MPI. With a launcher that Launched does not
// know, name the Library, and the world is what that finds.
func Join(options Options) (*World, error) {
	if options.Timeout < 0 {
		return nil, fmt.Errorf("the timeout is %v: it must not be negative", options.Timeout)
	}
	w := &World{launch: findLaunch(), size: 1, host: []int{0}, timeout: cmp.Or(options.Timeout, 30*time.Minute)}
	if !Launched() && options.Library == "" {
		return w, nil
	}
	if tried.Swap(true) {
		return nil, errors.New("MPI can be joined only once in a process: keep the World, and call Run again")
	}
	started := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread() // or the thread would end, under the library's feet
		err := w.start(options.Library)
		if started <- err; err == nil {
			w.pump.run()
		}
	}()
	select {
	case err := <-started:
		if err != nil {
			return nil, err
		}
		joined.Store(w.size > 1)
		hideLaunch()
		return w, nil
	case <-time.After(w.timeout):
		return nil, silence(fmt.Sprintf("not every rank started MPI within %v", w.timeout))
	}
}

func (w *World) start(library string) error {
	lib, rank, size, err := w.launch.start(library)
	if err != nil {
		return err
	}
	w.rank, w.size, w.pump = rank, size, newPump(lib)
	w.host, err = lib.Neighbours(rank)
	return err
}

// Rank returns this process's number, from 0 up to Size.
func (w *World) Rank() int { return w.rank }

// Size returns the number of processes.
func (w *World) Size() int { return w.size }

// LocalRanks returns the ranks that share this one's machine, itself included, ascending.
func (w *World) LocalRanks() []int { return slices.Clone(w.host) }

// Run calls body with a new group of all the ranks, and waits for theirs to return too. It is collective.
//
// An error or a panic on one rank cancels the others' context and ends their waits. All return the error of the rank
// where the trouble began, which wraps a [*comm.RankError]. Run may then be called again, unless a rank was silent.
func (w *World) Run(ctx context.Context, body func(ctx context.Context, group comm.Group) error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.closed:
		return errClosed
	case w.pump == nil:
		return comm.Run(ctx, 1, body)
	case w.pump.hasStopped():
		return w.pump.failure
	}
	return w.newSession(false).run(ctx, body)
}
