// Package parallel spreads a loop over the processors that are idle.
package parallel

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// For cuts [0, n) into pieces of the given size and calls body on each, in any order and from several
// goroutines. The cuts depend on n and size alone, so a result built piece by piece is the same for
// any number of threads.
//
// The caller takes pieces too, and waits only for those that a helper has started. So when other ranks
// keep every processor busy, the loop simply runs on the caller.
func For(n, size int, body func(lo, hi int)) {
	pieces := (n + size - 1) / size
	helpers := 0
	if pieces > 1 {
		helpers = min(pieces, runtime.GOMAXPROCS(0)) - 1
	}
	if helpers == 0 {
		for lo := 0; lo < n; lo += size {
			body(lo, min(lo+size, n))
		}
		return
	}
	l := &loop{n: n, size: size, body: body}
	l.unfinished.Add(pieces)
	for range helpers {
		go l.work()
	}
	l.work()
	l.unfinished.Wait()
}

type loop struct {
	n, size    int
	body       func(lo, hi int)
	taken      atomic.Int64
	unfinished sync.WaitGroup
}

func (l *loop) work() {
	for {
		lo := int(l.taken.Add(1)-1) * l.size
		if lo >= l.n {
			return
		}
		l.body(lo, min(lo+l.size, l.n))
		l.unfinished.Done()
	}
}
