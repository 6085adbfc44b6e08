package kernels

import (
	"math"

	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

type angledLogits struct {
	compute.MarginLogits
	SinAngle, CosAngle float64
}

var (
	lossesSource           = source("exp.cuh", "rows.cuh", "losses.cu")
	digestKernel           = gpu.Define[compute.Digest](lossesSource, "digest")
	digestGradKernel       = gpu.Define[compute.DigestGrad](lossesSource, "digestGrad")
	crossEntropyKernel     = gpu.Define[compute.CrossEntropy](lossesSource, "crossEntropy")
	crossEntropyGradKernel = gpu.Define[compute.CrossEntropyGrad](lossesSource, "crossEntropyGrad")
	mergeDigestsKernel     = gpu.Define[compute.MergeDigests](lossesSource, "mergeDigests")
	mergeDigestsGradKernel = gpu.Define[compute.MergeDigestsGrad](lossesSource, "mergeDigestsGrad")
	marginLogitsKernel     = gpu.Define[angledLogits](lossesSource, "marginLogits")
	marginLogitsGradKernel = gpu.Define[compute.MarginLogitsGrad](lossesSource, "marginLogitsGrad")
)

func init() {
	implement(func(w *gpu.Work, k compute.Digest) { blockPerRow(w, digestKernel, k.Labels.Len(), k.Logits.Len(), k) })
	implement(func(w *gpu.Work, k compute.DigestGrad) { digestGradKernel.Each(w, ceilDiv(k.DLogits.Len(), 4), k) })
	implement(func(w *gpu.Work, k compute.CrossEntropy) { crossEntropyKernel.Each(w, k.Loss.Len(), k) })
	implement(func(w *gpu.Work, k compute.CrossEntropyGrad) { crossEntropyGradKernel.Each(w, k.DLoss.Len(), k) })
	implement(func(w *gpu.Work, k compute.MergeDigests) {
		mergeDigestsKernel.Each(w, k.Merged.Len()/compute.DigestLen, k)
	})
	implement(func(w *gpu.Work, k compute.MergeDigestsGrad) {
		mergeDigestsGradKernel.Each(w, k.DMerged.Len()/compute.DigestLen, k)
	})
	implement(func(w *gpu.Work, k compute.MarginLogits) {
		sin, cos := math.Sincos(float64(k.Angle))
		marginLogitsKernel.Each(w, ceilDiv(k.Logits.Len(), 4), angledLogits{k, sin, cos})
	})
	implement(func(w *gpu.Work, k compute.MarginLogitsGrad) {
		marginLogitsGradKernel.Each(w, ceilDiv(k.DCosines.Len(), 4), k)
	})
}
