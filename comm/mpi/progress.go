package mpi

import (
	"sync"
	"time"

	"github.com/zeroshard/zeroshard/internal/ranks/libmpi"
	"github.com/zeroshard/zeroshard/internal/ranks/outcome"
)

// progress is the thread that calls MPI. Libraries move data only while they are being called, and can block only
// by spinning, so it polls: at once while things happen, and less often the longer nothing has.
type progress struct {
	lib     *libmpi.Library
	session *session // nil between them
	timer   *time.Timer

	mu    sync.Mutex
	inbox []func()
	wake  chan struct{} // ends a rest

	stopAt  time.Time      // zero until the world has ended
	failure error          // why, unless it was closed
	stopped outcome.Future // with failure, once it no longer polls
	abort   chan int       // takes a status: the one request that it serves after a failure
}

const (
	// share is how many times longer the quiet has lasted than the rest that follows, which bounds the time lost.
	share = 8
	// shortestNap is about the least that the system sleeps for.
	shortestNap = 50 * time.Microsecond
	// A rank that waits for nothing rests for this long at least, and every rank for this long at most.
	shortestRest, longestRest = time.Millisecond, 50 * time.Millisecond
	// A poll that takes this long has moved data, though no message may be complete. burst bounds that guess.
	slowPoll, burst = 20 * time.Microsecond, 4 * time.Millisecond
	// grace is how long polling goes on once the world has broken, for the ranks that still live to hear of it
	// and get their buffers back from one another.
	grace = 500 * time.Millisecond
)

func newProgress(lib *libmpi.Library) *progress {
	return &progress{
		lib: lib, timer: time.NewTimer(0), wake: make(chan struct{}, 1), stopped: outcome.NewFuture(), abort: make(chan int),
	}
}

// do has the thread call f, unless it stops first. It does not block.
func (p *progress) do(f func()) {
	p.mu.Lock()
	p.inbox = append(p.inbox, f)
	p.mu.Unlock()
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// run never returns after a failure, and so keeps alive the memory of the requests that are left with the library.
func (p *progress) run() {
	p.poll()
	p.stopped.End(p.failure)
	if p.failure != nil {
		for status := range p.abort {
			_ = p.lib.Abort(status) // there is nothing else to try
		}
	}
}

func (p *progress) poll() {
	for lastEvent := time.Now(); ; {
		busy := p.serve()
		if !p.stopAt.IsZero() && !time.Now().Before(p.stopAt) {
			return
		}
		if s := p.session; s != nil {
			busy = s.advance() || busy
		}
		began := time.Now()
		ended, err := p.lib.Poll()
		if err != nil {
			p.session.check(err)
		}
		now := time.Now()
		if busy || ended > 0 {
			lastEvent = now
		} else if quiet := now.Sub(lastEvent); now.Sub(began) < slowPoll || quiet > burst {
			p.rest(quiet)
		}
	}
}

func (p *progress) serve() (served bool) {
	p.mu.Lock()
	inbox := p.inbox
	p.inbox = nil
	p.mu.Unlock()
	for _, f := range inbox {
		f()
	}
	return len(inbox) > 0
}

func (p *progress) rest(quiet time.Duration) {
	length, awaited := quiet/share, p.session != nil && p.session.awaited()
	switch {
	case p.session == nil && p.stopAt.IsZero():
		<-p.wake
	case awaited && length < shortestNap:
		libmpi.Yield()
	case awaited && length < shortestRest:
		libmpi.Nap(length)
	default:
		p.timer.Reset(min(max(length, shortestRest), longestRest))
		select {
		case <-p.wake:
		case <-p.timer.C:
		}
	}
}

// abandon ends the world without finalizing MPI, which would need every rank.
func (p *progress) abandon(cause error) {
	if p.stopAt.IsZero() {
		p.stopAt, p.failure = time.Now().Add(grace), cause
	}
}

func (p *progress) finalize() { p.stopAt, p.failure = time.Now(), p.lib.Finalize() }
