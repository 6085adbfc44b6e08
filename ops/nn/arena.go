package nn

import (
	"cmp"
	"slices"
)

// alignment divides every block's offset. A GPU multiplies matrices where they lie only if they have this alignment.
const alignment = 256

// An extent is the bytes from Lo up to Hi.
type extent struct{ Lo, Hi int64 }

// Len returns the number of bytes.
func (b extent) Len() int64 { return b.Hi - b.Lo }

// An arena decides where blocks lie in a run of bytes. It touches no memory.
//
// A block goes in the first hole that fits it, and only if there is none, after the last block. The run has no
// end, so that where a block lies depends on the requests alone: whoever repeats them needs exactly the same room.
type arena struct {
	holes     []extent // in order; none touches another, or the end
	end, peak int64    // peak is the furthest that any block has reached
}

// take returns a new block of at least size bytes.
func (a *arena) take(size int64) extent {
	size = (max(size, 1) + alignment - 1) / alignment * alignment
	i := slices.IndexFunc(a.holes, func(hole extent) bool { return hole.Len() >= size })
	if i < 0 {
		a.end += size
		a.peak = max(a.peak, a.end)
		return extent{a.end - size, a.end}
	}
	hole := &a.holes[i]
	block := extent{hole.Lo, hole.Lo + size}
	if hole.Lo = block.Hi; hole.Len() == 0 {
		a.holes = slices.Delete(a.holes, i, i+1)
	}
	return block
}

// free takes back a block as take returned it.
func (a *arena) free(b extent) {
	i, _ := slices.BinarySearchFunc(a.holes, b.Lo, func(hole extent, lo int64) int { return cmp.Compare(hole.Lo, lo) })
	first, last := i, i // the holes that b joins
	if i > 0 && a.holes[i-1].Hi == b.Lo {
		b.Lo, first = a.holes[i-1].Lo, i-1
	}
	if i < len(a.holes) && a.holes[i].Lo == b.Hi {
		b.Hi, last = a.holes[i].Hi, i+1
	}
	if b.Hi == a.end {
		a.holes, a.end = a.holes[:first], b.Lo
		return
	}
	a.holes = slices.Replace(a.holes, first, last, b)
}
