package kernels

import (
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

var (
	updateSource  = source("update.cu")
	adamKernel    = gpu.Define[compute.Adam](updateSource, "adam")
	amsgradKernel = gpu.Define[compute.Adam](updateSource, "amsgrad")
	sgdKernel     = gpu.Define[compute.SGD](updateSource, "sgd")
)

func init() {
	implement(func(w *gpu.Work, k compute.Adam) {
		kernel := adamKernel
		if k.Peak.Len() > 0 {
			kernel = amsgradKernel
		}
		kernel.Each(w, ceilDiv(k.Master.Len(), 4), k)
	})
	implement(func(w *gpu.Work, k compute.SGD) { sgdKernel.Each(w, ceilDiv(k.Master.Len(), 4), k) })
}
