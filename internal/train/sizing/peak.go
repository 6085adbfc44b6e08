package sizing

import "github.com/zeroshard/zeroshard/zero"

// poolPeak returns the most that the pools hold at once.
func (j Job) poolPeak(s Sizes) Budget {
	local, placed := int64(j.Local), j.Placement(s)
	if j.GPUs == 0 {
		return Budget{Host: min(j.demand(s, local, placed.Disk > 0), s.Pool.Host)}
	}
	spilled := placed.Host + placed.Disk
	peak := Budget{Device: min(j.demand(s, j.sharers(), spilled > 0), s.Pool.Device)}
	if spilled > 0 {
		peak.Host = min(withSpares(local*(spilled+s.passage())), s.Pool.Host)
	}
	return peak
}

// demand returns the most that some ranks would hold where they compute, if they had the room.
func (j Job) demand(s Sizes, ranks int64, spills bool) int64 {
	rank := s.working() + s.Lease + s.Engine.Passing + s.stored()
	if !spills { // otherwise updates wait, and their gradients with them
		rank -= j.neverTogether(s)
	}
	return withSpares(ranks * rank)
}

// withSpares adds the frames that a pool keeps spare.
func withSpares(bytes int64) int64 { return bytes + min(bytes/8, 16*mebibyte) }

// neverTogether returns how much of what a rank stores takes turns in the same memory.
func (j Job) neverTogether(s Sizes) (bytes int64) {
	gradients, sharers := s.Engine.Gradients, int64(j.Ranks)
	if j.Config.Stage == zero.Stage1 && j.Ranks > 1 {
		// A rank's own sums go, a chunk at a time, as they become its shard's.
		shard := gradients / (sharers + 1)
		bytes, gradients, sharers = max(shard-s.Engine.Chunk, 0), gradients-shard, 1
	}
	if j.Passes == 1 {
		// Backward drops saved values as it makes gradients, but for the head's, which come first.
		var head int64
		for _, spec := range j.Specs {
			head = max(head, 4*Elements(spec))
		}
		bytes += max(min(gradients, s.Activations.Saved)-(head+2*s.Engine.Chunk)/sharers, 0)
	}
	return bytes
}
