package kernel

// The tile of a product that stays in registers while its sums are taken.
const (
	TileRows = 6
	TileCols = 2 * lanes
)

var multiply = multiplyGo

// Multiply adds the product of a and b to c, which is dense and row-major. Rows and columns come in whole tiles.
//
// The left operand is read in place, an element at a time, so its layout is free. The right one is packed:
// b holds panels of TileCols columns, one after another, each row-major. Every element of the product is
// summed from zero in the order of a's columns, and so does not depend on the other rows and columns.
func Multiply(c []float32, a Matrix, b []float32) {
	if a.empty() || len(b) == 0 {
		return
	}
	tiles, panels := len(a.Rows)/TileRows, len(b)/(len(a.Cols)*TileCols)
	checkLengths(tiles*TileRows, len(a.Rows))
	checkLengths(panels*TileCols*len(a.Cols), len(b))
	checkLengths(panels*TileCols*len(a.Rows), len(c))
	a.check()
	multiply(c, a, b, panels*TileCols)
}

func multiplyGo(c []float32, a Matrix, b []float32, width int) {
	for i, row := range a.Rows {
		left := a.Data[row:]
		for j := 0; j < width; j += lanes {
			right := b[j/TileCols*TileCols*len(a.Cols)+j%TileCols:]
			// The compiler keeps variables in registers, but not arrays.
			var s0, s1, s2, s3, s4, s5, s6, s7 float32
			for k, col := range a.Cols {
				l, r := left[col], (*[lanes]float32)(right[k*TileCols:])
				s0, s1, s2, s3 = s0+l*r[0], s1+l*r[1], s2+l*r[2], s3+l*r[3]
				s4, s5, s6, s7 = s4+l*r[4], s5+l*r[5], s6+l*r[6], s7+l*r[7]
			}
			for lane, sum := range [lanes]float32{s0, s1, s2, s3, s4, s5, s6, s7} {
				c[i*width+j+lane] += sum
			}
		}
	}
}
