package gpu

import "sync"

// To make or free memory, or to load a kernel, the driver may wait for every GPU of the process to be idle, and let no
// kernel be launched meanwhile. That is a deadlock if one GPU has its kernel of an exchange and another has yet to get
// it. A truce keeps such calls back.
var truces = struct {
	sync.Cond
	declared, calls int
}{Cond: sync.Cond{L: new(sync.Mutex)}}

// DeclareTruce does not block. Until end is called, which it may be more than once, no GPU begins such a call.
func DeclareTruce() (end func()) {
	count := func(change int) {
		truces.L.Lock()
		defer truces.L.Unlock()
		truces.declared += change
		truces.Broadcast()
	}
	count(1)
	return sync.OnceFunc(func() { count(-1) })
}

// TruceHolds reports whether the calls that began before a truce have returned.
func TruceHolds() bool {
	truces.L.Lock()
	defer truces.L.Unlock()
	return truces.calls == 0
}

// outsideTruce is inContext for a call that a truce keeps back.
func (g *GPU) outsideTruce(f func() error) error {
	truces.L.Lock()
	for truces.declared > 0 {
		truces.Wait()
	}
	truces.calls++
	truces.L.Unlock()
	defer func() {
		truces.L.Lock()
		defer truces.L.Unlock()
		truces.calls--
	}()
	return g.inContext(f)
}
