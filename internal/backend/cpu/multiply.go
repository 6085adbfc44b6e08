package cpu

import "fmt"

// The tile of a product that stays in registers while its sums are taken.
const (
	TileRows = 6
	TileCols = 2 * lanes
)

// ScratchRows is TileRows, rounded up to a whole vector.
const ScratchRows = lanes

// Rows is a row-major matrix whose rows start Pitch apart. With a Pitch of zero they are all the same.
type Rows struct {
	Data  []float32
	Pitch int
}

func (r Rows) check(rows, cols int) {
	if r.Pitch < 0 || r.Pitch > len(r.Data) || (rows-1)*r.Pitch+cols > len(r.Data) {
		panic(fmt.Sprintf("cpu: %d rows of %d, %d apart, do not fit in %d", rows, cols, r.Pitch, len(r.Data)))
	}
}

// A Product is the operands of [Multiply]. Its rows and columns come in whole tiles.
type Product struct {
	// Dst may be Src.
	Dst, Src Rows
	// A is read in place, an element at a time, so its layout is free.
	A Matrix
	// B is packed: it holds panels of TileCols columns, one after another, each row-major.
	B []float32
	// Scratch has room for ScratchRows rows of A.
	Scratch []float32
	// Ahead holds addresses that the caller will soon read. They are fetched into the cache a few at a time,
	// so that the wait for memory hides under the arithmetic. They are only hints, and need not be valid.
	Ahead []int
}

// Multiply sets Dst to Src + A B, unless A or B is empty. Every element of A B is summed from zero in the order
// of A's columns, and so does not depend on the other rows and columns.
func Multiply(p Product) { p.run(multiply) }

func (p Product) run(multiply func(p Product, width, perTile int)) {
	if p.A.empty() || len(p.B) == 0 {
		return
	}
	rows, depth := len(p.A.Rows), len(p.A.Cols)
	cols := len(p.B) / (depth * TileCols) * TileCols
	checkLengths(rows/TileRows*TileRows, rows)
	checkLengths(depth*cols, len(p.B))
	checkLengths(depth*ScratchRows, len(p.Scratch))
	p.Dst.check(rows, cols)
	p.Src.check(rows, cols)
	p.A.check()
	tiles := rows / TileRows * cols / TileCols
	multiply(p, cols, (len(p.Ahead)+tiles-1)/tiles)
}

// multiplyGo has no use for the number of addresses to fetch with each tile.
func multiplyGo(p Product, width, _ int) {
	for i, row := range p.A.Rows {
		left, dst, src := p.A.Data[row:], p.Dst.Data[i*p.Dst.Pitch:], p.Src.Data[i*p.Src.Pitch:]
		for k, col := range p.A.Cols {
			p.Scratch[k] = left[col]
		}
		for j := 0; j < width; j += lanes {
			right := p.B[j/TileCols*TileCols*len(p.A.Cols)+j%TileCols:]
			// The compiler keeps variables in registers, but not arrays.
			var s0, s1, s2, s3, s4, s5, s6, s7 float32
			for k, l := range p.Scratch[:len(p.A.Cols)] {
				r := (*[lanes]float32)(right[k*TileCols:])
				s0, s1, s2, s3 = s0+l*r[0], s1+l*r[1], s2+l*r[2], s3+l*r[3]
				s4, s5, s6, s7 = s4+l*r[4], s5+l*r[5], s6+l*r[6], s7+l*r[7]
			}
			for lane, sum := range [lanes]float32{s0, s1, s2, s3, s4, s5, s6, s7} {
				dst[j+lane] = src[j+lane] + sum
			}
		}
	}
}
