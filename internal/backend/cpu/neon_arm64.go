//go:build !purego

package cpu

import "github.com/zeroshard/zeroshard/internal/backend/norm"

// Every arm64 processor has NEON. It has no masks, so its loops take whole vectors, and the twins take the rest.
func init() {
	toBFloat16, fromBFloat16 = toBFloat16NEON, fromBFloat16NEON
	toFloat16, fromFloat16 = toFloat16NEON, fromFloat16NEON
	add, measure = withTail(addVectors, addGo), measureNEON
	adam, amsgrad, adam8, sgd = adamNEON, amsgradNEON, adam8NEON, sgdNEON
	multiply = multiplyNEON
}

func withTail(vectors, twin func(dst, a, b []float32)) func(dst, a, b []float32) {
	return func(dst, a, b []float32) {
		n := len(dst) - len(dst)%lanes
		vectors(dst[:n], a, b)
		twin(dst[n:], a[n:], b[n:])
	}
}

func measureNEON(squares []float64, values []float32) (largest uint32) {
	blocks := len(values) / norm.Block
	return max(measureBlocks(squares[:blocks], values), measureGo(squares[blocks:], values[blocks*norm.Block:]))
}

func adamNEON(s Adam, master, grad, mean, variance []float32) {
	n := len(master) - len(master)%lanes
	adamVectors(s, master[:n], grad, mean, variance)
	adamGo(s, master[n:], grad[n:], mean[n:], variance[n:])
}

func amsgradNEON(s Adam, master, grad, mean, variance, peak []float32) {
	n := len(master) - len(master)%lanes
	amsgradVectors(s, master[:n], grad, mean, variance, peak)
	amsgradGo(s, master[n:], grad[n:], mean[n:], variance[n:], peak[n:])
}

func sgdNEON(s SGD, master, grad, velocity []float32) {
	n := len(master) - len(master)%lanes
	sgdVectors(s, master[:n], grad, velocity)
	sgdGo(s, master[n:], grad[n:], velocity[min(n, len(velocity)):])
}

// multiplyNEON leaves fetching to the processor.
func multiplyNEON(p Product, width, _ int) {
	depth := len(p.A.Cols)
	for i := 0; i < len(p.A.Rows); i += TileRows {
		gatherRows(p.Scratch, p.A.Data, p.A.Rows[i:], p.A.Cols)
		dst, src := p.Dst.Data[i*p.Dst.Pitch:], p.Src.Data[i*p.Src.Pitch:]
		for j := 0; j < width; j += TileCols {
			multiplyTile(Rows{dst[j:], p.Dst.Pitch}, Rows{src[j:], p.Src.Pitch}, p.Scratch, p.B[j*depth:], depth)
		}
	}
}

func toBFloat16NEON(dst []uint16, src []float32)
func fromBFloat16NEON(dst []float32, src []uint16)
func toFloat16NEON(dst []uint16, src []float32)
func fromFloat16NEON(dst []float32, src []uint16)

func addVectors(dst, a, b []float32)

//go:noescape
func measureBlocks(squares []float64, values []float32) (largest uint32)

func adamVectors(s Adam, master, grad, mean, variance []float32)
func amsgradVectors(s Adam, master, grad, mean, variance, peak []float32)
func adam8NEON(s Adam8, master, grad []float32, mean, variance []byte)
func sgdVectors(s SGD, master, grad, velocity []float32)

// gatherRows copies the first TileRows rows of a matrix to dst, with its columns ScratchRows apart.
func gatherRows(dst, data []float32, rows, cols []int)

// multiplyTile sets a tile of dst to that of src, plus the product of gathered rows and a panel.
func multiplyTile(dst, src Rows, left, right []float32, depth int)
