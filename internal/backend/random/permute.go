package random

import "math/bits"

// Permute returns the number at place i of the stream's shuffle of 0 to n-1, in constant memory.
//
// A Feistel network shuffles all numbers of an even count of bits. Applying it again until the result is below n
// leaves a shuffle of just those, and takes fewer than four tries on average once n is above 64.
func (s Stream) Permute(i, n int) int {
	if i < 0 || i >= n {
		panic("random: a place outside the shuffle")
	}
	const (
		rounds    = 8
		leastHalf = 4 // narrower halves favour some shuffles
	)
	half := max(leastHalf, (bits.Len64(uint64(n-1))+1)/2)
	mask := uint64(1)<<half - 1
	left, right := uint64(i)>>half, uint64(i)&mask
	for {
		for round := range uint64(rounds) {
			left, right = right, left^(s.Bits(round<<32|right)&mask)
		}
		if x := left<<half | right; x < uint64(n) {
			return int(x)
		}
	}
}
