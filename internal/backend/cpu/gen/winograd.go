package main

import (
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// bases is package cpu's.
var bases = [][][]float32{
	{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}},
	{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
	{{1, 0}, {1, 1}, {1, -1}, {0, 1}},
	{{1, 0.5, 0.5, 0}, {0, 0.5, -0.5, 0}, {0, 0.5, 0.5, 1}},
	{{1, 1, 1, 0}, {0, 1, -1, 1}},
}

// A run is panelCols values side by side: a cache line.
type run [panelCols / lanes]Op

func runAt(at Mem) (r run) {
	for v := range r {
		r[v] = at.Offset(v * lanes * floatSize)
	}
	return r
}

func transform() {
	half := constant(math.Float32bits(0.5))
	for t, basis := range bases {
		branch(argument(Param("t")), U8(t), func() {
			eachRow(func(to, from matrixRow, _ Register) { transformSquare(basis, half, to, from) })
		}, func() {})
	}
}

// transformSquare makes a row of the result at a time, since a whole square does not fit in the registers.
func transformSquare(basis [][]float32, half VecVirtual, to, from matrixRow) {
	at := func(r matrixRow, j int) Mem {
		return element(r.origin, clone(Mem{Base: r.cols, Disp: j * intSize}))
	}
	for i, left := range basis {
		line := make([]run, len(left))
		for j := range line {
			line[j] = weigh(left, half, func(k int) run { return runAt(at(from, k*len(left)+j)) })
		}
		for j, right := range basis {
			sum, place := weigh(right, half, func(k int) run { return line[k] }), at(to, i*len(basis)+j)
			for v, address := range runAt(place) {
				VMOVUPS(sum[v], address)
			}
		}
	}
}

// weigh returns the sum of some terms, each times its factor. It starts from the first whose factor is positive.
func weigh(factors []float32, half VecVirtual, term func(k int) run) (sum run) {
	first := slices.IndexFunc(factors, func(f float32) bool { return f > 0 })
	for v, value := range term(first) {
		if sum[v] = YMM(); factors[first] == 1 {
			VMOVUPS(value, sum[v])
		} else {
			VMULPS(value, half, sum[v])
		}
	}
	for k, factor := range factors {
		if k == first || factor == 0 {
			continue
		}
		for v, value := range term(k) {
			switch factor {
			case 1:
				VADDPS(value, sum[v], sum[v])
			case -1:
				VSUBPS(value, sum[v], sum[v])
			case 0.5:
				VFMADD231PS(value, half, sum[v])
			case -0.5:
				VFNMADD231PS(value, half, sum[v])
			}
		}
	}
	return sum
}
