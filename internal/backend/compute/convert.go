package compute

import (
	"bytes"
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
)

// Convert copies Src to Dst, casting between floating types: to nearest, ties to even, and a NaN to a NaN.
// Buffers of one type may be of any type; quantised ones are copied as by [device.Copy].
type Convert struct{ Dst, Src device.Buffer }

// Run implements driver.Kernel.
func (k Convert) Run() {
	checkLen(k.Dst.Len(), k.Src)
	if k.Dst.DType() == k.Src.DType() {
		dst, src := elements[byte](k.Dst), elements[byte](k.Src)
		parallel.For(len(dst), 4*streamPiece, func(lo, hi int) { copy(dst[lo:hi], src[lo:hi]) })
		return
	}
	stream(k.Dst.Len(), func(w *workspace, lo, hi int) {
		dst, src := k.Dst.Slice(lo, hi), k.Src.Slice(lo, hi)
		if dst.DType() == device.Float32 {
			widen(floats(dst), src)
		} else {
			narrow(dst, w.input(src))
		}
	})
}

// Fill sets every element of Dst to Value, which must be 0 unless Dst is of a floating type. It clears
// quantised blocks whole, so Dst must then start with one.
type Fill struct {
	Dst   device.Buffer
	Value float32
}

// Run implements driver.Kernel.
func (k Fill) Run() {
	inParallel(k.Dst.Len(), streamPiece, func(w *workspace, lo, hi int) {
		piece := k.Dst.Slice(lo, hi)
		if math.Float32bits(k.Value) == 0 {
			clear(elements[byte](piece))
			return
		}
		first := w.floats.take(1)
		first[0] = k.Value
		narrow(piece.Slice(0, 1), first)
		replicate(elements[byte](piece), piece.DType().Size())
	})
}

// Follow gives an element of Master, which is float32, the value of its 16-bit weight unless it rounds to that already.
type Follow struct{ Master, Weights device.Buffer }

// Run implements driver.Kernel.
func (k Follow) Run() {
	checkLen(k.Master.Len(), k.Weights)
	stream(k.Master.Len(), func(w *workspace, lo, hi int) {
		master, weights := floats(k.Master.Slice(lo, hi)), k.Weights.Slice(lo, hi)
		rounded := device.Floats(w.floats.take(hi-lo)).As(weights.DType()).Slice(0, hi-lo)
		if narrow(rounded, master); bytes.Equal(elements[byte](rounded), elements[byte](weights)) {
			return
		}
		was, is := elements[uint16](rounded), elements[uint16](weights)
		for i, value := range w.input(weights) {
			if was[i] != is[i] {
				master[i] = value
			}
		}
	})
}
