package clip

import (
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// A Tally is the sum of squares and the largest magnitude of some values. Its L2 method gives their norm, and its Merge
// method takes in another's values exactly, so a norm does not depend on how a gradient is split.
type Tally = norm.Tally

// Measure returns the tally of values.
func Measure(values []float32) (tally Tally) {
	compute.Accumulate{Dst: device.Floats(values), Keep: true, Tally: &tally}.Run()
	return tally
}

// A Ledger is the norm state of one chunk: an entry for each piece of its gradient.
//
// An entry describes the gradient that is there now, and is never added to. The square of a sum is not the sum of the
// squares, so after a second backward pass the first one's tally is of no use: it is replaced by that of the sum.
type Ledger struct {
	entries []entry
	present int
}

type entry struct {
	tally  Tally
	state  State
	edited int // elements written since it was measured
}

// A State is what a [Ledger] knows of one piece of a gradient.
type State int

const (
	// Absent means that there is no gradient, whatever its memory holds.
	Absent State = iota
	// Edited means that it was written in part, and must be measured before the ledger is totalled.
	Edited
	// Measured means that the entry's tally describes it.
	Measured
)

// NewLedger returns a ledger of n entries, all absent.
func NewLedger(n int) *Ledger { return &Ledger{entries: make([]entry, n)} }

// Len returns the number of entries.
func (l *Ledger) Len() int { return len(l.entries) }

// Empty reports whether every entry is absent.
func (l *Ledger) Empty() bool { return l.present == 0 }

// State returns that of entry i.
func (l *Ledger) State(i int) State { return l.entries[i].state }

// Replace marks entry i as measured, and returns the tally for the caller to overwrite. A kernel on a device may do so
// later, as long as that is before the tally is read.
func (l *Ledger) Replace(i int) *Tally {
	l.set(i, Measured, 0)
	return &l.entries[i].tally
}

// MarkEdited records a write to n of entry i's elements, and returns how many were written since it was measured.
// Measuring after every small write would take quadratic time.
func (l *Ledger) MarkEdited(i, n int) (edited int) {
	l.set(i, Edited, l.entries[i].edited+n)
	return l.entries[i].edited
}

// Drop makes entry i absent.
func (l *Ledger) Drop(i int) { l.set(i, Absent, 0) }

// Reset makes every entry absent, as a step or ZeroGrad does. The gradient's memory need not be cleared, since the next
// write to an absent entry overwrites it.
func (l *Ledger) Reset() {
	for i := range l.entries {
		l.Drop(i)
	}
}

// Finite reports whether entry i, which has been measured, is free of infinities and NaNs.
func (l *Ledger) Finite(i int) bool { return !l.entries[i].tally.NonFinite }

// Entry returns the tally of entry i, which is empty if that is absent. It panics if the entry is still [Edited].
func (l *Ledger) Entry(i int) Tally {
	switch l.entries[i].state {
	case Edited:
		panic(fmt.Sprintf("clip: entry %d of a ledger was edited, and has not been measured", i))
	case Measured:
		return l.entries[i].tally
	}
	return Tally{}
}

// Total returns the tally of the whole gradient, which is that of all entries.
func (l *Ledger) Total() (total Tally) {
	for i := range l.entries {
		total.Merge(new(l.Entry(i)))
	}
	return total
}

func (l *Ledger) set(i int, state State, edited int) {
	e := &l.entries[i]
	if e.state != Absent {
		l.present--
	}
	if e.state, e.edited = state, edited; state != Absent {
		l.present++
	}
}
