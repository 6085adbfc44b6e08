package cpu

import "testing"

// compareChannelTwins sweeps the number of channels of one value, and the length of longer ones.
func compareChannelTwins[Loop any](t *testing.T, chosen, twin Loop, use func(loop Loop, s Channels, b normBench)) {
	t.Helper()
	for _, n := range runLengths {
		for _, shape := range [][3]int{{2, n, 1}, {2, 2, n}} {
			compareNormTwins(t, chosen, twin, func(loop Loop, b normBench) {
				use(loop, Channels{Rows: shape[0], Spatial: shape[2], Mean: b.finite(shape[1])}, b)
			})
		}
	}
}

func TestChannelMomentsTwins(t *testing.T) {
	type loop = func(s Channels, sum, squares []float32, x Values)
	compareChannelTwins(t, channelMoments, channelMomentsGo, func(moments loop, s Channels, b normBench) {
		moments(s, b.operand(len(s.Mean)), b.operand(len(s.Mean)), b.values(s.size()))
	})
}

func TestChannelNormalizeTwins(t *testing.T) {
	type loop = func(s Channels, y, x Values, scale, shift []float32)
	compareChannelTwins(t, channelNormalize, channelNormalizeGo, func(normalize loop, s Channels, b normBench) {
		normalize(s, b.values(s.size()), b.values(s.size()), b.operand(len(s.Mean)), b.operand(len(s.Mean)))
	})
}

func TestChannelGradSumsTwins(t *testing.T) {
	type loop = func(s Channels, sum, dot []float32, dy, x Values)
	compareChannelTwins(t, channelGradSums, channelGradSumsGo, func(gradSums loop, s Channels, b normBench) {
		gradSums(s, b.operand(len(s.Mean)), b.operand(len(s.Mean)), b.values(s.size()), b.values(s.size()))
	})
}

func TestChannelInputGradTwins(t *testing.T) {
	type loop = func(s Channels, dx, dy, x Values, scale, offset, slope []float32)
	compareChannelTwins(t, channelInputGrad, channelInputGradGo, func(inputGrad loop, s Channels, b normBench) {
		n, c := s.size(), len(s.Mean)
		inputGrad(s, b.values(n), b.values(n), b.values(n), b.operand(c), b.operand(c), b.operand(c))
	})
}
