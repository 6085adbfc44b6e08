package cpu

import "testing"

func TestMomentsTwins(t *testing.T) {
	for n := range 100 {
		compareTwins(t, moments, momentsGo, exactValues, func(moments func([]float32, float32) (float32, float32), b *bench) {
			b.keep(moments(b.operand(n), 3))
		})
	}
}

// compareGroupTwins sweeps the width of groups whose channels are one value, and the length of longer channels.
// Use gets the numbers of channels and of values.
func compareGroupTwins[Loop any](t *testing.T, chosen, twin Loop, use func(loop Loop, s Groups, b normBench, c, n int)) {
	t.Helper()
	for _, n := range runLengths {
		for _, s := range []Groups{{Width: n, Spatial: 1}, {Width: 2, Spatial: n}} {
			compareNormTwins(t, chosen, twin, func(loop Loop, b normBench) {
				s.Stats = b.finite(4)
				use(loop, s, b, s.channels(), s.channels()*s.Spatial)
			})
		}
	}
}

func TestNormalizeTwins(t *testing.T) {
	type loop = func(s Groups, y, x Values, weight, bias []float32)
	compareGroupTwins(t, normalize, normalizeGo, func(normalize loop, s Groups, b normBench, c, n int) {
		normalize(s, b.values(n), b.values(n), b.operand(c), b.operand(c))
	})
}

func TestGradSumsTwins(t *testing.T) {
	type loop = func(s Groups, sums, dweight, dbias []float32, dy, x Values, weight []float32)
	compareGroupTwins(t, gradSums, gradSumsGo, func(gradSums loop, s Groups, b normBench, c, n int) {
		for _, wanted := range [][2]int{{c, c}, {c, 0}, {0, c}, {0, 0}} {
			gradSums(s, b.operand(len(s.Stats)), b.operand(wanted[0]), b.operand(wanted[1]), b.values(n), b.values(n), b.operand(c))
		}
	})
}

func TestInputGradTwins(t *testing.T) {
	type loop = func(s Groups, dx, dy, x Values, weight, means []float32)
	compareGroupTwins(t, inputGrad, inputGradGo, func(inputGrad loop, s Groups, b normBench, c, n int) {
		inputGrad(s, b.values(n), b.values(n), b.values(n), b.operand(c), b.operand(len(s.Stats)))
	})
}
