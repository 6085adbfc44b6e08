package zero

import (
	"math"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// A ledger is a float32 gradient for a span of a chunk, with the norm of each fragment in it. Every write goes
// through it and replaces the fragment's norm, so a norm always describes the gradient that is there now.
type ledger struct {
	plane
	entries []entry      // by fragment
	tallies []norm.Tally // likewise; the device writes them, so one is valid only when measured, and after the device's Wait
}

type entry struct {
	state  entryState
	edited int // elements added to since it was measured
}

type entryState int

const (
	absent     entryState = iota // there is no gradient, and the values are undefined
	unmeasured                   // it was written in part: measuring waits until the norm is asked for
	measured
)

func newLedger(span chunk.Range, fragments int) *ledger {
	return &ledger{plane{span: span, dtype: device.Float32}, make([]entry, fragments), make([]norm.Tally, fragments)}
}

func (l *ledger) state(f *fragment) entryState { return l.entries[f.index].state }

// add adds the sources, in order, to a range of a fragment. Where that is all that the ledger holds of the fragment,
// the same pass over memory measures it.
func (l *ledger) add(on device.Device, values view, f *fragment, r chunk.Range, sources ...device.Buffer) {
	entry := &l.entries[f.index]
	if held := f.Intersect(l.span); r != held {
		compute.Launch(on, compute.Accumulate{Dst: l.edit(on, values, f).at(r), Keep: true, Srcs: sources})
		// A fragment that is written piece by piece is measured after the last, before it can go to disk.
		if entry.edited += r.Len(); entry.edited >= held.Len() {
			l.measure(on, values, f)
		}
		return
	}
	compute.Launch(on, compute.Accumulate{Dst: values.at(r), Keep: entry.state != absent, Srcs: sources, Tally: &l.tallies[f.index]})
	entry.state, entry.edited = measured, 0
}

// edit prepares a fragment for a write to some of its elements.
func (l *ledger) edit(on device.Device, values view, f *fragment) view {
	l.zeroIfAbsent(on, values, f)
	l.entries[f.index].state = unmeasured
	return values
}

func (l *ledger) zeroIfAbsent(on device.Device, values view, f *fragment) {
	if l.state(f) == absent {
		fillAbsent(on, values.at(f.Intersect(l.span)))
	}
}

// fillAbsent gives elements with no gradient the value that adding leaves no trace of. That is negative zero:
// with the positive one, a sum's sign could depend on whether a write happened to cover a whole fragment.
func fillAbsent(on device.Device, values device.Buffer) {
	compute.Launch(on, compute.Fill{Dst: values, Value: float32(math.Copysign(0, -1))})
}

// measure takes the values that are there as a fragment's gradient.
func (l *ledger) measure(on device.Device, values view, f *fragment) {
	entry := &l.entries[f.index]
	compute.Launch(on, compute.Accumulate{Dst: values.at(f.Intersect(l.span)), Keep: true, Tally: &l.tallies[f.index]})
	entry.state, entry.edited = measured, 0
}

// forget marks the whole gradient as absent, without touching its memory.
func (l *ledger) forget() {
	for i := range l.entries {
		l.entries[i].state, l.entries[i].edited = absent, 0
	}
}
