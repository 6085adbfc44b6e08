package kernels

import (
	"math"

	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

var (
	convertSource = source("convert.cu")
	convertKernel = gpu.Define[compute.Convert](convertSource, "convert")
	fillKernel    = gpu.Define[compute.Fill](convertSource, "fill")
	followKernel  = gpu.Define[compute.Follow](convertSource, "follow")
)

func init() {
	implement(convert)
	implement(fill)
	implement(func(w *gpu.Work, k compute.Follow) { followKernel.Each(w, k.Master.Len(), k) })
}

func convert(w *gpu.Work, k compute.Convert) {
	if k.Dst.DType() == k.Src.DType() {
		w.Copy(k.Dst, k.Src)
		return
	}
	convertKernel.Each(w, ceilDiv(k.Dst.Len(), 4), k)
}

func fill(w *gpu.Work, k compute.Fill) {
	if math.Float32bits(k.Value) == 0 {
		w.Clear(k.Dst)
		return
	}
	fillKernel.Each(w, ceilDiv(k.Dst.Len(), 4), k)
}
