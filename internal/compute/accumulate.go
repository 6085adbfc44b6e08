package compute

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/norm"
)

// Accumulate sums Srcs, left to right, into the float32 Dst: onto what it holds if Keep is set.
// If Tally is not nil, it is replaced by the tally of the result.
type Accumulate struct {
	Dst   device.Buffer
	Keep  bool
	Srcs  []device.Buffer
	Tally *norm.Tally
}

// Run implements driver.Kernel.
func (k Accumulate) Run() {
	dst := elements[float32](k.Dst)
	for i, src := range k.Srcs {
		if i == 0 && !k.Keep {
			widen(dst, src)
			continue
		}
		for j, v := range widened(src) {
			dst[j] += v
		}
	}
	if k.Tally == nil {
		return
	}
	var tally norm.Tally
	for block := range slices.Chunk(dst, norm.Block) {
		var squares float64
		for _, v := range block {
			squares += float64(v) * float64(v)
			tally.Max = max(tally.Max, v, -v)
		}
		tally.AddBlock(squares)
	}
	*k.Tally = norm.Tally{}
	k.Tally.Merge(&tally)
}
