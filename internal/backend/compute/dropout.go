package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// Dropout multiplies each element of Src by 0 with probability P, and otherwise by 1/(1-P). The draw at the
// element's index decides.
type Dropout struct {
	Dst, Src device.Buffer
	P        float32
	Draws    random.Stream
}

// Run implements driver.Kernel.
func (k Dropout) Run() {
	checkLen(k.Dst.Len(), k.Src)
	threshold, scale := uint64(float64(k.P)*(1<<32)), 1/(1-k.P)
	rowOperands{dst: k.Dst, a: k.Src}.each(k.Dst.Len(), func(_ *workspace, first int, dst, src, _, _ []float32) {
		for i, v := range src {
			dst[i] = v * cpu.Choose(k.Draws.Bits(uint64(first+i))>>32 >= threshold, scale, 0)
		}
	})
}
