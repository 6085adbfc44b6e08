package kernel

import "testing"

func TestMomentsTwins(t *testing.T) {
	for n := range 100 {
		compareTwins(t, moments, momentsGo, exactValues, func(moments func([]float32, float32) (float32, float32), b *bench) {
			b.keep(moments(b.operand(n), 3))
		})
	}
}

// eachGroup sweeps the length of the rows, and the number of rows of one value.
func eachGroup(test func(g Group, rows, size int)) {
	for n := range 40 {
		test(Group{Spatial: n, Mean: 2, InvStd: 0.5}, 3, 3*n)
		test(Group{Spatial: 1, Mean: 2, InvStd: 0.5}, n, n)
	}
}

func TestNormalizeTwins(t *testing.T) {
	eachGroup(func(g Group, rows, size int) {
		compareTwins(t, normalize, normalizeGo, exactValues, func(normalize func(g Group, y, x, w, b []float32), b *bench) {
			normalize(g, b.operand(size), b.operand(size), b.operand(rows), b.operand(rows))
			inPlace := b.operand(size)
			normalize(g, inPlace, inPlace, b.operand(rows), b.operand(rows))
		})
	})
}

func TestGradSumsTwins(t *testing.T) {
	type loop = func(g Group, dweight, dbias, dy, x, weight []float32) (dot, sum float32)
	eachGroup(func(g Group, rows, size int) {
		compareTwins(t, gradSums, gradSumsGo, exactValues, func(gradSums loop, b *bench) {
			b.keep(gradSums(g, b.operand(rows), b.operand(rows), b.operand(size), b.operand(size), b.operand(rows)))
		})
	})
}

func TestInputGradTwins(t *testing.T) {
	type loop = func(g Group, dx, dy, x, weight []float32, slope, offset float32)
	eachGroup(func(g Group, rows, size int) {
		compareTwins(t, inputGrad, inputGradGo, exactValues, func(inputGrad loop, b *bench) {
			inputGrad(g, b.operand(size), b.operand(size), b.operand(size), b.operand(rows), 0.25, -3)
		})
	})
}
