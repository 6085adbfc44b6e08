package kernel

import "testing"

// compareChannelTwins sweeps the number of channels of one value, and the length of longer ones. Use gets
// functions that make an operand with a value for each channel, and one of the full size.
func compareChannelTwins[Loop any](t *testing.T, chosen, twin Loop, use func(loop Loop, s Channels, each, all func() []float32)) {
	t.Helper()
	for n := range 40 {
		for _, shape := range [][3]int{{n % 7, n, 1}, {2, 3, n}} {
			compareTwins(t, chosen, twin, exactValues, func(loop Loop, b *bench) {
				each := func() []float32 { return b.operand(shape[1]) }
				s := Channels{Rows: shape[0], Spatial: shape[2], Mean: each()}
				for c := range s.Mean {
					s.Mean[c] = float32(c%5 - 2)
				}
				use(loop, s, each, func() []float32 { return b.operand(s.size()) })
			})
		}
	}
}

func TestChannelMomentsTwins(t *testing.T) {
	type loop = func(s Channels, sum, squares, x []float32)
	compareChannelTwins(t, channelMoments, channelMomentsGo, func(moments loop, s Channels, each, all func() []float32) {
		moments(s, each(), each(), all())
	})
}

func TestChannelNormalizeTwins(t *testing.T) {
	type loop = func(s Channels, y, x, scale, shift []float32)
	compareChannelTwins(t, channelNormalize, channelNormalizeGo, func(normalize loop, s Channels, each, all func() []float32) {
		normalize(s, all(), all(), each(), each())
	})
}

func TestChannelGradSumsTwins(t *testing.T) {
	type loop = func(s Channels, sum, dot, dy, x []float32)
	compareChannelTwins(t, channelGradSums, channelGradSumsGo, func(gradSums loop, s Channels, each, all func() []float32) {
		gradSums(s, each(), each(), all(), all())
	})
}

func TestChannelInputGradTwins(t *testing.T) {
	type loop = func(s Channels, dx, dy, x, scale, offset, slope []float32)
	compareChannelTwins(t, channelInputGrad, channelInputGradGo, func(inputGrad loop, s Channels, each, all func() []float32) {
		inputGrad(s, all(), all(), all(), each(), each(), each())
	})
}
