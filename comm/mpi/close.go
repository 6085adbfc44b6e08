package mpi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/comm"
)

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
	if w.closed = true; wasClosed || w.pump == nil {
		return nil
	}
	var err error
	if !w.pump.hasStopped() {
		err = w.awaitClosing()
	}
	switch broken := w.pump.hasStopped(); {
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
		if w.pump.hasStopped() {
			return w.pump.failure
		}
		if !slices.ContainsFunc(s.heard, func(n notice) bool { return !n.leaving }) {
			return nil
		}
	}
}

// abort has the launcher kill every rank.
func (w *World) abort(status int) {
	w.pump.do(func() { w.pump.abandon(errClosed) })
	// Hydra drops any output that it has yet to pass on. And each call prints a notice, so rank 0's comes well ahead.
	time.Sleep(grace * time.Duration(min(1+w.rank, 2)))
	w.pump.abort <- status
	time.Sleep(w.patience()) // until it is killed
}

// finalize ends MPI, once every rank has closed.
func (w *World) finalize() error {
	// MPICH 4.0 on UCX hangs if one rank is still polling when another begins to finalize, so let all stop first.
	time.Sleep(2 * longestRest)
	w.pump.do(w.pump.finalize)
	select {
	case <-w.pump.stopped:
		return w.pump.failure
	case <-time.After(w.patience()):
		return silence(fmt.Sprintf("every rank has finished, but MPI did not end within %v", w.patience()))
	}
}

// patience bounds a wait for MPI itself, when no rank has any work left.
func (w *World) patience() time.Duration { return min(w.timeout, time.Minute) }
