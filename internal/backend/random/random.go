// Package random draws numbers by position instead of in sequence. A draw is a pure function of a seed, a
// stream and an index, so any rank or thread can make any part of a tensor, and a resumed run has no
// generator state to restore. It is not for secrets.
package random

import (
	"hash/fnv"
	"math"
	"math/bits"
)

// A Stream is an endless list of random numbers, of which any can be read in constant time.
type Stream struct{ key uint64 }

// New returns the stream that a seed gives for one purpose, such as a parameter's name.
func New(seed uint64, purpose string) Stream {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(purpose)) // a hash's Write never fails
	return Stream{mix(seed)}.Split(hash.Sum64())
}

// Split returns the nth of the independent streams that s leads to: one for each step, say, or each sample.
func (s Stream) Split(n uint64) Stream { return Stream{mix(^s.Bits(n))} }

// Bits returns the 64 random bits at an index. The key enters twice, so that no stream is a shift of another.
func (s Stream) Bits(index uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio, which is odd
	return mix(mix((index+1)*golden+s.key) ^ s.key)
}

// Uniform sets dst to the draws at offset, offset+1 and so on, spread evenly between lo and hi.
func (s Stream) Uniform(dst []float32, offset int, lo, hi float32) {
	for i := range dst {
		unit := float32(s.Bits(uint64(offset+i))>>40) / (1 << 24)
		dst[i] = lo + float32(unit*(hi-lo)) // the conversion forbids fusing, which only some processors do
	}
}

// Normal is [Stream.Uniform] for draws that are normally distributed around zero. It inverts the distribution
// function, which takes exactly one place of the stream for each.
func (s Stream) Normal(dst []float32, offset int, deviation float64) {
	for i := range dst {
		odd := int64(s.Bits(uint64(offset+i)))>>11 | 1 // so never at either end of (-2^52, 2^52)
		dst[i] = float32(deviation * math.Sqrt2 * math.Erfinv(float64(odd)/(1<<52)))
	}
}

// mix is the finaliser of SplitMix64: a bijection in which every input bit reaches every output bit.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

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
