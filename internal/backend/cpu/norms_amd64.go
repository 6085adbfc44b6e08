//go:build !purego

package cpu

func init() {
	if !hasAVX2 {
		return
	}
	vectorNorms = true
	moments, normalize, gradSums, inputGrad = momentsAVX2, normalizeAVX2, gradSumsAVX2, inputGradAVX2
	channelMoments, channelNormalize = channelMomentsAVX2, channelNormalizeAVX2
	channelGradSums, channelInputGrad = channelGradSumsAVX2, channelInputGradAVX2
}

func momentsAVX2(x []float32, center float32) (sum, squares float32)

func normalizeAVX2(s Groups, y, x Values, weight, bias []float32)
func gradSumsAVX2(s Groups, sums, dweight, dbias []float32, dy, x Values, weight []float32)
func inputGradAVX2(s Groups, dx, dy, x Values, weight, means []float32)

func channelMomentsAVX2(s Channels, sum, squares []float32, x Values)
func channelNormalizeAVX2(s Channels, y, x Values, scale, shift []float32)
func channelGradSumsAVX2(s Channels, sum, dot []float32, dy, x Values)
func channelInputGradAVX2(s Channels, dx, dy, x Values, scale, offset, slope []float32)
