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
	progress   *progress // nil in a process that runs alone, without MPI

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
			w.progress.run()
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
	w.rank, w.size, w.progress = rank, size, newProgress(lib)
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
	case w.progress == nil:
		return comm.Run(ctx, 1, body)
	case w.progress.stopped.Ended():
		return w.progress.stopped.Err
	}
	return w.newSession(false).run(ctx, body)
}

var errClosed = errors.New("the world is closed")

// Close waits for the other ranks to close, and ends MPI. If a rank was silent in Run, it waits for nothing.
// Closing again does nothing.
func (w *World) Close() error { return w.close(0) }

// Fail is Close for a process that is about to exit with this status, from 1 to 255. It sees to it that the job ends
// and counts as a failure, which exiting does not under every launcher. That may kill all ranks, so print first.
func (w *World) Fail(status int) { _ = w.close(status) } // The caller has an error already.

func (w *World) close(status int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	wasClosed := w.closed
	if w.closed = true; wasClosed || w.progress == nil {
		return nil
	}
	var err error
	if !w.progress.stopped.Ended() {
		err = w.awaitClosing()
	}
	switch broken := w.progress.stopped.Ended(); {
	case status != 0 && w.launch.needsAbort(broken):
		w.abort(status)
	case !broken:
		return w.finalize()
	}
	return err
}

// awaitClosing returns once every rank is in it. Ranks that call Run meanwhile find that this one has left the group.
func (w *World) awaitClosing() error {
	for {
		s := w.newSession(true)
		_ = s.run(context.Background(), func(context.Context, comm.Group) error { return nil }) // others report their own
		if w.progress.stopped.Ended() {
			return w.progress.stopped.Err
		}
		if !slices.ContainsFunc(s.heard, func(n notice) bool { return !n.leaving }) {
			return nil
		}
	}
}

// abort has the launcher kill every rank.
func (w *World) abort(status int) {
	w.progress.do(func() { w.progress.abandon(errClosed) })
	// Hydra drops any output that it has yet to pass on. And each call prints a notice, so rank 0's comes well ahead.
	time.Sleep(grace * time.Duration(min(1+w.rank, 2)))
	w.progress.abort <- status
	time.Sleep(w.endTimeout()) // until it is killed
}

// finalize ends MPI, once every rank has closed.
func (w *World) finalize() error {
	// MPICH 4.0 on UCX hangs if one rank is still polling when another begins to finalize, so let all stop first.
	time.Sleep(2 * longestRest)
	w.progress.do(w.progress.finalize)
	select {
	case <-w.progress.stopped.Done:
		return w.progress.stopped.Err
	case <-time.After(w.endTimeout()):
		return silence(fmt.Sprintf("every rank has finished, but MPI did not end within %v", w.endTimeout()))
	}
}

// endTimeout bounds a wait for MPI itself, when no rank has any work left.
func (w *World) endTimeout() time.Duration { return min(w.timeout, time.Minute) }
