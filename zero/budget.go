package zero

import "github.com/zeroshard/zeroshard/offload"

// needs returns what the engine asks of its pool: for its own work, and for the caller's leases and loans. The two
// have separate accounts, so a caller who holds too much gets an error itself, and never makes a step fail halfway.
func (l *layout) needs() (work, callers offload.Need) {
	var weights, floats int64 // the largest chunk, as weights and as float32
	var reduction int64
	for _, s := range l.stores {
		asWeights, asFloats := offload.PageSize(s.whole.Len()*s.precision.Size()), offload.PageSize(s.whole.Len()*4)
		weights, floats = max(weights, asWeights), max(floats, asFloats)
		work.Total += pageBytes(s.planes()...)
		work.Stored += pageBytes(s.kept()...)

		busiest := max(pageBytes(s.updated()...), 2*asFloats) // an update, or a copy through scratch memory
		if s.sheets != nil {
			busiest += offload.PageSize(s.sums()[0].bytes()) // an update keeps its first sheet
		}
		if s.outbox != nil {
			reduction = max(reduction, 2*asFloats) // an outbox and an inbox, in flight beside any other work
		} else if s.grad != s.local {
			busiest = max(busiest, 2*asFloats+offload.PageSize(s.grad.bytes())) // a reduction at Step: sums, inbox, shard
		}
		work.Pinned = max(work.Pinned, busiest)
	}
	var convoy int64
	leases := min(2, len(l.stores))
	for _, t := range l.tensors {
		if t.Kind == Sparse { // whether or not this rank owns any of it
			slab := t.perChunk * t.row
			weights, convoy, leases = max(weights, offload.PageSize(slab*t.Precision.Size())), max(convoy, offload.PageSize(slab*4)), 2
		}
	}
	floats = max(floats, convoy)
	work.Pinned += 2 * convoy // the rows that travel, and a copy of the caller's, beside any update that they wait for
	if l.ranks > 1 {
		work.Pinned += reduction + floats // a rank holds a chunk for what it has asked for, while it serves the others
		if l.settings.Stage == Stage3 {
			work.Pinned += int64(l.window())*weights + offload.PageSize(int(weights)/l.ranks) // and a shard in flight
		}
	}
	work.Total += work.Pinned

	// Two leases and a loan, each of a slab: that lies within a chunk, or is one row.
	for _, t := range l.tensors {
		if len(t.fragments) > 1 {
			weights, floats = max(weights, offload.PageSize(t.row*t.Precision.Size())), max(floats, offload.PageSize(t.row*4))
		}
	}
	work.Largest = floats
	callers.Pinned = int64(leases)*weights + floats
	callers.Total = callers.Pinned
	return work, callers
}

func pageBytes(planes ...*plane) int64 {
	var total int64
	for _, p := range planes {
		if p.lent == nil {
			total += offload.PageSize(p.bytes())
		}
	}
	return total
}
