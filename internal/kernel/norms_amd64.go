//go:build !purego

package kernel

func init() {
	if !hasAVX2 {
		return
	}
	moments, normalize, gradSums, inputGrad = momentsAVX2, normalizeAVX2, gradSumsAVX2, inputGradAVX2
}

func momentsAVX2(x []float32, center float32) (sum, squares float32)
func normalizeAVX2(group Group, y, x, weight, bias []float32)
func gradSumsAVX2(group Group, dweight, dbias, dy, x, weight []float32) (dot, sum float32)
func inputGradAVX2(group Group, dx, dy, x, weight []float32, slope, offset float32)
