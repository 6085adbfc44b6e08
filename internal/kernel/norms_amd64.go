//go:build !purego

package kernel

func init() {
	if !hasAVX2 {
		return
	}
	moments, normalize, gradSums, inputGrad = momentsAVX2, normalizeAVX2, gradSumsAVX2, inputGradAVX2
	channelMoments, channelNormalize = channelMomentsAVX2, channelNormalizeAVX2
	channelGradSums, channelInputGrad = channelGradSumsAVX2, channelInputGradAVX2
}

func momentsAVX2(x []float32, center float32) (sum, squares float32)
func normalizeAVX2(group Group, y, x, weight, bias []float32)
func gradSumsAVX2(group Group, dweight, dbias, dy, x, weight []float32) (dot, sum float32)
func inputGradAVX2(group Group, dx, dy, x, weight []float32, slope, offset float32)

func channelMomentsAVX2(s Channels, sum, squares, x []float32)
func channelNormalizeAVX2(s Channels, y, x, scale, shift []float32)
func channelGradSumsAVX2(s Channels, sum, dot, dy, x []float32)
func channelInputGradAVX2(s Channels, dx, dy, x, scale, offset, slope []float32)
