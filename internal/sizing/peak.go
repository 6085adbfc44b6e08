package sizing

import "github.com/zeroshard/zeroshard/zero"

// poolPeak returns the most that the pool would hold at once if it had the room.
func (j Job) poolPeak(s Sizes) int64 {
	rank := s.working() + s.Lease + s.Engine.Passing + s.stored()
	if s.Disk == 0 { // otherwise updates wait, and their gradients with them
		rank -= j.neverTogether(s)
	}
	all := int64(j.Local) * rank
	return all + min(all/8, 16*mebibyte) // frames that the pool keeps spare
}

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
