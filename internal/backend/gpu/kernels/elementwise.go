package kernels

import (
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

var (
	elementwiseSource = source("random.cuh", "exp.cuh", "elementwise.cu")
	mapKernel         = gpu.Define[compute.Map](elementwiseSource, "map")
	dropoutKernel     = gpu.Define[compute.Dropout](elementwiseSource, "dropout")
	rotaryKernel      = gpu.Define[compute.Rotary](elementwiseSource, "rotary")
)

func init() {
	implement(func(w *gpu.Work, k compute.Map) { mapKernel.Each(w, ceilDiv(k.Dst.Len(), 4), k) })
	implement(func(w *gpu.Work, k compute.Dropout) { dropoutKernel.Each(w, ceilDiv(k.Dst.Len(), 4), k) })
	implement(func(w *gpu.Work, k compute.Rotary) { rotaryKernel.Each(w, k.Y.Len()/2, k) })
}

var (
	imagesSource       = source("images.cu")
	maxPoolKernel      = gpu.Define[compute.MaxPool](imagesSource, "maxPool")
	maxPoolGradKernel  = gpu.Define[compute.MaxPoolGrad](imagesSource, "maxPoolGrad")
	avgPoolKernel      = gpu.Define[compute.AvgPool](imagesSource, "avgPool")
	avgPoolGradKernel  = gpu.Define[compute.AvgPoolGrad](imagesSource, "avgPoolGrad")
	moveChannelsKernel = gpu.Define[compute.MoveChannels](imagesSource, "moveChannels")
)

func init() {
	implement(func(w *gpu.Work, k compute.MaxPool) { maxPoolKernel.Each(w, k.Y.Len(), k) })
	implement(func(w *gpu.Work, k compute.MaxPoolGrad) { maxPoolGradKernel.Each(w, k.DX.Len(), k) })
	implement(func(w *gpu.Work, k compute.AvgPool) { avgPoolKernel.Each(w, k.Y.Len(), k) })
	implement(func(w *gpu.Work, k compute.AvgPoolGrad) { avgPoolGradKernel.Each(w, k.DX.Len(), k) })
	implement(func(w *gpu.Work, k compute.MoveChannels) {
		const side = 32 // of a block's square
		moveChannelsKernel.Launch(w, k.Batch*ceilDiv(k.Channels, side)*ceilDiv(k.Pixels, side), gpu.Threads, k)
	})
}
