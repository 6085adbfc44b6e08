package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// statistics sets the stats of the groups in x.
//
// Moments about a point far from the mean lose the variance to cancellation. The first value is usually near
// enough, and is exact for a constant group; where it is not, they are taken again about the mean.
func (k *GroupNorm) statistics(w *workspace, stats []float32, x cpu.Values) {
	groups := len(stats) / 2
	size := x.Len() / groups
	if size == 0 {
		clear(stats)
		return
	}
	scratch, perValue := w.zeros(3*groups), 1/float64(size)
	centers, sums, squares := scratch[:groups], scratch[groups:2*groups], scratch[2*groups:]
	if !k.Uncentered {
		for g := range centers {
			centers[g] = x.At(g * size)
		}
	}
	groupMoments(sums, squares, centers, x, size)
	for g := range groups {
		shift, second := float64(sums[g])*perValue, float64(squares[g])*perValue
		if k.Uncentered {
			shift = 0
		}
		if tooFar(shift, second-shift*shift) {
			centers[g], sums[g], squares[g] = centers[g]+float32(shift), 0, 0
			groupMoments(sums[g:g+1], squares[g:g+1], centers[g:g+1], x.Slice(g*size, (g+1)*size), size)
			shift, second = float64(sums[g])*perValue, float64(squares[g])*perValue
		}
		stats[2*g], stats[2*g+1] = centers[g]+float32(shift), invStdOf(float32(second-shift*shift), k.Eps)
	}
}

// groupMoments sets the zeros in sums and squares to each group's moments about its center. A long group, which is
// alone in its run, is summed in blocks, and those in float64.
func groupMoments(sums, squares, centers []float32, x cpu.Values, size int) {
	const longest = 2 * shortRun
	loops := cpu.Channels{Rows: 1, Spatial: size, Mean: centers}
	if size <= longest {
		loops.Moments(sums, squares, x)
		return
	}
	var first, second float64
	for i, blocks := 0, ceilDiv(size, longest); i < blocks; i++ {
		block := span{i * size / blocks, (i + 1) * size / blocks} // so that none is short
		loops.Spatial, sums[0], squares[0] = block.len(), 0, 0
		loops.Moments(sums, squares, x.Slice(block.lo, block.hi))
		first, second = first+float64(sums[0]), second+float64(squares[0])
	}
	sums[0], squares[0] = float32(first), float32(second)
}

// invStdOf returns the reciprocal of a standard deviation.
func invStdOf(variance, eps float32) float32 {
	if variance < 0 { // by rounding
		variance = 0
	}
	return 1 / float32(math.Sqrt(float64(variance+eps)))
}
