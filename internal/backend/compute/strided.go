package compute

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
)

// An Axis is a dimension of a block of values, with the elements from one index to the next in each of two buffers.
type Axis struct{ Len, DstStep, SrcStep int }

// Strided copies a block of values from Src to Dst, casting between floating types. At each index of the Axes it has
// Inner values that are consecutive in both. No two may have the same place in Dst, whose other elements stay as they are.
type Strided struct {
	Dst, Src device.Buffer
	Axes     []Axis
	Inner    int
}

// Len returns the number of values in the block.
func (k Strided) Len() int {
	n := k.Inner
	for _, axis := range k.Axes {
		n *= axis.Len
	}
	return n
}

// Run implements driver.Kernel.
func (k Strided) Run() {
	const piece = 32 << 10
	plain := k.Dst.DType() == device.Float32 && k.Src.DType() == device.Float32
	dst, src := elements[float32](k.Dst), elements[float32](k.Src)
	inParallel(k.Len(), piece, func(w *workspace, lo, hi int) {
		for start := w.checkpoint(); lo < hi; w.rewind(start) {
			to, from := k.places(lo)
			n := min(k.Inner-lo%k.Inner, hi-lo)
			if lo += n; plain {
				copy(dst[to:to+n], src[from:from+n])
			} else {
				narrow(k.Dst.Slice(to, to+n), w.input(k.Src.Slice(from, from+n)))
			}
		}
	})
}

// places returns where the block's ith value lies in Dst and in Src.
func (k Strided) places(i int) (to, from int) {
	to, from, i = i%k.Inner, i%k.Inner, i/k.Inner
	for _, axis := range slices.Backward(k.Axes) {
		to, from, i = to+i%axis.Len*axis.DstStep, from+i%axis.Len*axis.SrcStep, i/axis.Len
	}
	return to, from
}
