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

// Close waits for the other ranks to close, and ends MPI. A launcher may kill all ranks as soon as one exits with
// a failure, so print before closing. Closing again does nothing.
//
// If a rank was silent in Run, Close waits for nothing. Under srun, which might leave that rank running, it then has
// all ranks killed, and does not return.
func (w *World) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	wasClosed := w.closed
	if w.closed = true; wasClosed || w.pump == nil {
		return nil
	}
	if w.pump.hasStopped() {
		if w.launch.launcher == srun {
			w.pump.abort <- struct{}{}
			time.Sleep(w.patience()) // until it is killed
		}
		return nil
	}
	// Ranks that call Run meanwhile find that this one has left the group.
	for everyone := false; !everyone; {
		s := w.newSession(true)
		_ = s.run(context.Background(), func(context.Context, comm.Group) error { return nil }) // others report their own
		if w.pump.hasStopped() {
			return w.pump.failure
		}
		everyone = !slices.ContainsFunc(s.heard, func(n notice) bool { return !n.leaving })
	}
	return w.finalize()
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
