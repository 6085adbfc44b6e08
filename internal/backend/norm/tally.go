// Package norm measures gradients so that the result does not depend on how they are split among chunks,
// ranks or threads.
//
// Squares are summed in float64 within blocks that are counted from the start of each tensor. The blocks'
// sums are then added as integers, which is exact, and so free of order.
package norm

import (
	"math"
	"math/big"
)

// Block is the number of elements whose squares are summed in floating point.
const Block = 256

const (
	// A float32 is a multiple of 2^-149, so a sum of squares is a multiple of 2^unit, even after rounding.
	unit = -298
	// A block's sum is below 2^264: 562 bits of units, and 2 limbs more for the carries of 2^64 blocks.
	limbs    = 20
	limbBits = 32
	limbMask = 1<<limbBits - 1
)

// A Tally holds the sum of squares and the largest magnitude of some values. The zero Tally is of none.
type Tally struct {
	// Squares is an integer in base 2^32, least limb first. A limb's upper half holds carries until Merge,
	// which leaves room for 2^31 calls of AddBlock.
	Squares [limbs]uint64
	// Max is the largest magnitude. It means nothing if NonFinite is set.
	Max float32
	// NonFinite says that some value was infinite or NaN.
	NonFinite bool
}

// AddBlock takes in the float64 sum of the squares of at most Block float32 values.
func (t *Tally) AddBlock(squares float64) {
	bits := math.Float64bits(squares)
	exponent := int(bits >> 52 & 0x7ff)
	switch exponent {
	case 0:
		return
	case 0x7ff:
		t.NonFinite = true
		return
	}
	significand, shift := bits&(1<<52-1)|1<<52, exponent-1075-unit
	if shift < 0 {
		significand, shift = significand>>-shift, 0
	}
	limb, within := shift/limbBits, shift%limbBits
	upper := significand >> (limbBits - within)
	t.Squares[limb] += significand << within & limbMask
	t.Squares[limb+1] += upper & limbMask
	t.Squares[limb+2] += upper >> limbBits
}

// Merge takes in the values that other describes.
func (t *Tally) Merge(other *Tally) {
	var carry uint64
	for i, limb := range other.Squares {
		carry += t.Squares[i] + limb
		t.Squares[i], carry = carry&limbMask, carry>>limbBits
	}
	t.Max = max(t.Max, other.Max)
	t.NonFinite = t.NonFinite || other.NonFinite
}

// L2 returns the Euclidean norm, or NaN if a value was not finite.
func (t *Tally) L2() float64 {
	if t.NonFinite {
		return math.NaN()
	}
	var sum, limb big.Int
	for i := limbs - 1; i >= 0; i-- {
		sum.Add(sum.Lsh(&sum, limbBits), limb.SetUint64(t.Squares[i]))
	}
	units, _ := sum.Float64()
	return math.Sqrt(math.Ldexp(units, unit))
}
