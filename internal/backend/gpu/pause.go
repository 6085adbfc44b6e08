package gpu

import "sync"

// To make or free memory, or to load a kernel, the driver may synchronize: it waits for every GPU of the process to be
// idle, and lets no kernel be launched meanwhile. That is a deadlock if one GPU has its kernel of an exchange and another
// has yet to get it. So such calls can be paused.
var syncs = struct {
	sync.Cond
	pauses, calls int
}{Cond: sync.Cond{L: new(sync.Mutex)}}

// PauseSyncs does not block. Until resume is called, which it may be more than once, no GPU begins such a call.
func PauseSyncs() (resume func()) {
	count := func(change int) {
		syncs.L.Lock()
		defer syncs.L.Unlock()
		syncs.pauses += change
		syncs.Broadcast()
	}
	count(1)
	return sync.OnceFunc(func() { count(-1) })
}

// SyncsPaused reports whether the calls that began before a pause have returned.
func SyncsPaused() bool {
	syncs.L.Lock()
	defer syncs.L.Unlock()
	return syncs.calls == 0
}

// synchronizing is inContext for a call that may synchronize, and so waits while those are paused.
func (g *GPU) synchronizing(f func() error) error {
	syncs.L.Lock()
	for syncs.pauses > 0 {
		syncs.Wait()
	}
	syncs.calls++
	syncs.L.Unlock()
	defer func() {
		syncs.L.Lock()
		defer syncs.L.Unlock()
		syncs.calls--
	}()
	return g.inContext(f)
}
