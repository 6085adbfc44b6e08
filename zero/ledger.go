package zero

import (
	"math"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/compute"
	"github.com/zeroshard/zeroshard/internal/norm"
)

// A ledger is a float32 gradient for a span of a chunk, with the norm of each fragment in it. Every write goes
// through it and replaces the fragment's norm, so a norm always describes the gradient that is there now.
type ledger struct {
	plane
	entries []entry // by fragment
}

type entry struct {
	state entryState
	tally norm.Tally // the device writes it, so it is valid only when measured, and after the device's Wait
}

type entryState int

const (
	absent     entryState = iota // there is no gradient, and the values are undefined
	unmeasured                   // it was written in part: measuring waits until the norm is asked for
	measured
)

func newLedger(span chunk.Range, fragments int) *ledger {
	return &ledger{plane{span: span, dtype: device.Float32}, make([]entry, fragments)}
}

func (l *ledger) state(f *fragment) entryState { return l.entries[f.index].state }

// add adds the sources, in order, to a range of a fragment. Where that is all that the ledger holds of the fragment,
// the same pass over memory measures it.
func (l *ledger) add(on device.Device, values view, f *fragment, r chunk.Range, sources ...device.Buffer) {
	entry := &l.entries[f.index]
	if r != f.Intersect(l.span) {
		compute.Launch(on, compute.Accumulate{Dst: l.edit(on, values, f).at(r), Keep: true, Srcs: sources})
		return
	}
	compute.Launch(on, compute.Accumulate{Dst: values.at(r), Keep: entry.state != absent, Srcs: sources, Tally: &entry.tally})
	entry.state = measured
}

// edit prepares a fragment for a write to some of its elements.
func (l *ledger) edit(on device.Device, values view, f *fragment) view {
	l.zeroIfAbsent(on, values, f)
	l.entries[f.index].state = unmeasured
	return values
}

// zeroIfAbsent gives a fragment with no gradient the value that adding leaves no trace of. That is negative zero:
// with the positive one, a sum's sign could depend on whether a write happened to cover a whole fragment.
func (l *ledger) zeroIfAbsent(on device.Device, values view, f *fragment) {
	if l.state(f) == absent {
		compute.Launch(on, compute.Fill{Dst: values.at(f.Intersect(l.span)), Value: float32(math.Copysign(0, -1))})
	}
}

// measure takes the values that are there as a fragment's gradient.
func (l *ledger) measure(on device.Device, values view, f *fragment) {
	entry := &l.entries[f.index]
	compute.Launch(on, compute.Accumulate{Dst: values.at(f.Intersect(l.span)), Keep: true, Tally: &entry.tally})
	entry.state = measured
}

// clear forgets the gradient without touching its memory, or the disk.
func (l *ledger) clear() {
	for i := range l.entries {
		l.entries[i].state = absent
	}
	l.page.Discard()
}
