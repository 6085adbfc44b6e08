package cpu

import "math"

// A pair is two bfloat16 values in the bits of a float32, the first in the low half. They are neighbours along a product's depth.
// So a matrix of pairs is moved and packed like any other.

// MultipliesPairs reports whether the processor has an instruction for [MultiplyPairs], which is then up to twice as fast as
// [Multiply] on the same values.
func MultipliesPairs() bool { return multipliesPairs }

var multipliesPairs bool

// MultiplyPairs is [Multiply] for an A and a B of pairs. It may take subnormal values for zero.
func MultiplyPairs(p Product) { p.run(multiplyPairs) }

func multiplyPairsGo(p Product, width, _ int) {
	for i, row := range p.A.Rows {
		for j := range width {
			var sum float32
			for k, col := range p.A.Cols {
				a := math.Float32bits(p.A.Data[row+col])
				b := math.Float32bits(p.B[(j/TileCols*len(p.A.Cols)+k)*TileCols+j%TileCols])
				sum += math.Float32frombits(a&^0xffff) * math.Float32frombits(b&^0xffff)
				sum += math.Float32frombits(a<<16) * math.Float32frombits(b<<16)
			}
			p.Dst.Data[i*p.Dst.Pitch+j] = p.Src.Data[i*p.Src.Pitch+j] + sum
		}
	}
}

// Pair sets dst to the pairs of two rows of bfloat16 values.
func Pair(dst []float32, first, second []uint16) {
	checkLengths(len(dst), len(first), len(second))
	whole := len(dst) - len(dst)%lanes
	pair(dst[:whole], first, second)
	pairGo(dst[whole:], first[whole:], second[whole:])
}

func pairGo(dst []float32, first, second []uint16) {
	for i := range dst {
		dst[i] = math.Float32frombits(uint32(first[i]) | uint32(second[i])<<16)
	}
}
