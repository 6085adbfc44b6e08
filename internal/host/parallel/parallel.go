// Package parallel spreads a loop over the processors that are idle.
//
// Waking a sleeping thread can take longer than a small kernel runs, above all in a virtual machine. So whoever runs
// out of work here polls for a moment before going to sleep, and yields to any other goroutine as it does.
package parallel

import (
	"runtime"
	"sync/atomic"
	"time"
)

// spinTime is how long a goroutine polls.
const spinTime = time.Millisecond

var (
	latest  atomic.Pointer[loop] // the loop that helpers join
	helpers atomic.Int64         // goroutines in help
	foreign atomic.Pointer[Team]
)

// A Team calls work on each of its threads, the caller's among them, and waits for them all.
type Team func(work func())

// UseTeam has every later loop run on the threads of another library. Those spin between that library's own loops, so
// helpers of ours would only fight them for the processors.
func UseTeam(team Team) { foreign.Store(&team) }

type loop struct {
	n, size    int
	body       func(lo, hi int)
	taken      atomic.Int64
	unfinished atomic.Int64
	finished   chan struct{}
	panicked   atomic.Pointer[any]
}

// For cuts [0, n) into pieces of the given size and calls body on each, in any order and from several
// goroutines. The cuts depend on n and size alone, so a result built piece by piece is the same for
// any number of threads.
//
// The caller takes pieces too, and waits only for those that a helper has started. So when other ranks
// keep every processor busy, the loop simply runs on the caller. A panic on any thread is raised there.
func For(n, size int, body func(lo, hi int)) {
	pieces := (n + size - 1) / size
	if pieces <= 1 {
		if n > 0 {
			body(0, n)
		}
		return
	}
	l := &loop{n: n, size: size, body: body, finished: make(chan struct{})}
	l.unfinished.Store(int64(pieces))
	if team := foreign.Load(); team != nil {
		(*team)(l.work)
	} else {
		l.workWithHelpers(pieces)
	}
	if cause := l.panicked.Load(); cause != nil {
		panic(*cause)
	}
}

func (l *loop) workWithHelpers(pieces int) {
	latest.Store(l)
	for wanted := int64(min(pieces, runtime.GOMAXPROCS(0)) - 1); helpers.Load() < wanted; {
		helpers.Add(1)
		go help()
	}
	l.work()
	Await(l.finished, nil)
}

func (l *loop) work() {
	for {
		lo := int(l.taken.Add(1)-1) * l.size
		if lo >= l.n {
			latest.CompareAndSwap(l, nil)
			return
		}
		l.do(lo)
		if l.unfinished.Add(-1) == 0 {
			close(l.finished)
		}
	}
}

func (l *loop) do(lo int) {
	defer func() {
		if cause := recover(); cause != nil {
			l.panicked.CompareAndSwap(nil, new(cause))
		}
	}()
	l.body(lo, min(lo+l.size, l.n))
}

func help() {
	defer helpers.Add(-1)
	for poll(func() bool { return latest.Load() != nil }) {
		if l := latest.Load(); l != nil {
			l.work()
		}
	}
}

// Await waits for an event that is expected soon, and reports whether it came before cancel.
func Await(event, cancel <-chan struct{}) bool {
	if poll(func() bool { return Happened(event) }) {
		return true
	}
	select {
	case <-event:
		return true
	case <-cancel:
		return false
	}
}

// Happened reports whether an event's channel is closed.
func Happened(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// poll reports whether ready became true within spinTime.
func poll(ready func() bool) bool {
	for start := time.Now(); time.Since(start) < spinTime; runtime.Gosched() {
		for range 64 { // yielding takes the scheduler's lock
			if ready() {
				return true
			}
		}
	}
	return ready()
}
