package checkpointtest

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
)

// ErrInjected is wrapped by the error of a call that was made to fail.
var ErrInjected = errors.New("injected fault")

// A Fault is a way for a call to fail.
type Fault string

// The faults.
const (
	Refused Fault = "refused" // the call does nothing
	Partial Fault = "partial" // a read or a write does its first half, and any other call all its work
	Fatal   Fault = "fatal"   // neither it nor any later call does anything, as if the process were killed
)

// Faults lists them all.
var Faults = []Fault{Refused, Partial, Fatal}

type faults struct {
	fault Fault // "" for none
	left  int   // calls before it
	fired bool
}

// Fail makes call k fail, counting from 0 now, and counting the calls of handles too.
func (f *FS) Fail(k int, fault Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = faults{fault: fault, left: k}
}

// Heal ends the fault, and reports whether it was reached. A save gets past some, so raise k until this is false.
func (f *FS) Heal() (fired bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fired, f.faults = f.fired, faults{}
	return fired
}

// Crashed returns a new file system as this one would be after a power cut now. Files hold what they did when they were
// last synced, and so do folders, but for the entries that lucky picks: those reached the disk anyway. It may be nil.
func (f *FS) Crashed(lucky func(path string) bool) *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	cut := &FS{live: f.live, durable: maps.Clone(f.durable)}
	if lucky != nil {
		cut.settle(lucky)
	}
	after := New()
	for _, path := range slices.Sorted(maps.Keys(cut.durable)) { // a folder before its entries
		if exists(after.live, filepath.Dir(path)) {
			synced := cut.durable[path].synced
			after.live[path] = &node{data: slices.Clone(synced), synced: synced}
		}
	}
	after.durable = maps.Clone(after.live)
	return after
}

// settle makes the chosen ones of the changed entries durable.
func (f *FS) settle(chosen func(path string) bool) {
	all := maps.Clone(f.durable)
	maps.Copy(all, f.live)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		switch n := f.live[path]; {
		case n == f.durable[path] || !chosen(path):
		case n == nil:
			delete(f.durable, path)
		default:
			f.durable[path] = n
		}
	}
}

// call does one call's work on an absolute path, under the lock, unless a fault prevents it.
func (f *FS) call(op, path string, work func(path string) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.left--
	failing := f.failing()
	f.fired = f.fired || failing
	var err error
	if !failing || f.fault == Partial {
		err = work(absolute(path))
	}
	if failing {
		err = ErrInjected
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return nil
}

// failing reports whether the call under way is to fail.
func (f *faults) failing() bool {
	return f.fault != "" && f.left == -1 || f.fault == Fatal && f.left < 0
}
