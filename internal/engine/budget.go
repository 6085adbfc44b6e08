package engine

import (
	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/offload"
)

// Window is the number of gathered chunks that stage 3 keeps: the current one of each dense class, one more for a
// layer that straddles two, and the next on its way. Keeping more would trade away the memory that the stage is for.
func (l *Layout) Window() int {
	chunks := 2
	for _, c := range l.classes {
		if c.Kind == chunk.Dense {
			chunks++
		}
	}
	return min(chunks, len(l.Chunks))
}

// Needs returns what the engine asks of its pool: for its own work, and for the caller's leases and loans. The two
// have separate accounts, so a caller who holds too much gets an error itself, and never makes a step fail halfway.
func (l *Layout) Needs() (work, callers offload.Need) {
	var weights, floats int64 // the largest chunk, as weights and as float32
	var reduction int64       // a reduce buffer and what arrives for it, in flight beside any other work
	for _, c := range l.Chunks {
		s := c.Sizes()
		weights, floats, reduction = max(weights, s.WholeWeights), max(floats, s.WholeFloats), max(reduction, 2*s.ReduceBuffer)
		work.Total, work.Stored, work.Pinned = work.Total+s.Kept()+s.ReduceBuffer, work.Stored+s.Kept(), max(work.Pinned, s.Working)
		work.Sourced, work.Patched = work.Sourced+s.Sourced, work.Patched+s.Patched
	}
	var rowBatch int64
	leases := min(2, len(l.Chunks))
	for _, t := range l.Tensors {
		if slab := t.PerChunk * t.Row; slab > 0 { // of a sparse tensor, whether or not this rank owns any of it
			weights, rowBatch, leases = max(weights, offload.PageSize(slab*t.Precision.Size())), max(rowBatch, offload.PageSize(slab*4)), 2
		}
	}
	floats = max(floats, rowBatch)
	work.Pinned += 2 * rowBatch // the rows that travel, and a copy of the caller's, beside any update that they wait for
	if l.Ranks > 1 {
		work.Pinned += reduction + floats // a rank holds a chunk for what it has asked for, while it serves the others
		if l.Stage == 3 {
			work.Pinned += int64(l.Window())*weights + offload.PageSize(int(weights)/l.Ranks) // and a shard in flight
		}
	}
	work.Total += work.Pinned

	// Two leases and a loan, each of a slab: that lies within a chunk, or is one row.
	for _, t := range l.Tensors {
		if len(t.Fragments) > 1 {
			weights, floats = max(weights, offload.PageSize(t.Precision.Bytes(t.Row+t.Precision.Block()-1))), max(floats, offload.PageSize(t.Row*4))
		}
	}
	work.Largest = floats
	callers.Pinned = int64(leases)*weights + floats
	callers.Total = callers.Pinned
	return work, callers
}

// Passing returns about what a step holds besides the planes that are kept: gathered weights, and gradients on their way.
func (l *Layout) Passing() (bytes int64) {
	var gradient int64                 // of the largest chunk that has one
	weights := map[chunk.Class]int64{} // of each dense class's largest chunk
	for _, c := range l.Chunks {
		if c.Kind == chunk.Dense {
			weights[c.Class] = max(weights[c.Class], c.Sizes().WholeWeights)
		}
		if !c.Frozen {
			gradient = max(gradient, c.Sizes().WholeFloats)
		}
	}
	bytes = gradient // what arrives in a reduction, or a copy on its way in or out
	if l.Ranks > 1 && l.Stage > 1 {
		bytes += 4 * gradient // reduce buffers: two that a layer straddles, one in flight, and one that waits for a tied weight
	}
	if l.Ranks > 1 && l.Stage == 3 { // see Window
		var largest int64
		for _, class := range weights {
			bytes, largest = bytes+class, max(largest, class)
		}
		bytes += 2 * largest
	}
	return bytes
}
