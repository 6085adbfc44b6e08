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
