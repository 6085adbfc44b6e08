package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/kernel"
)

// ConvWeightGrad sets DW and DBias, whichever are present, to the gradients of a convolution's parameters.
// X is read only for DW.
type ConvWeightGrad struct {
	DW, DBias, X, DY device.Buffer
	Shape            ConvShape
}

// Run implements driver.Kernel.
func (k ConvWeightGrad) Run() {
	s, dy := k.Shape, k.Shape.outputs(k.DY)
	if k.DW.Size() > 0 {
		s.filterGrad(s.filters(k.DW), s.inputs(k.X), dy)
	}
	if k.DBias.Size() > 0 {
		sumChannels(k.DBias, dy)
	}
}

// filterGrad multiplies the transposed patches by dy, so its sums run over pixels.
func (s ConvShape) filterGrad(dw, x, dy grid) {
	taps := s.KernelH * s.KernelW
	samples, rows := dy.cutPixels(blockDepth)
	eachBlock(uncut(1), evenCut(s.InChannels, blockRows/taps, 1), cutCols(s.OutChannels, blockCols), func(w *workspace, _, ins, outs span) {
		p := w.newProduct(ins.len()*taps, outs.len(), nil)
		for samples := range w.pieces(samples) {
			for rows := range w.pieces(rows) {
				grads := w.read(dy, box{samples, outs, rows, span{0, dy.width}})
				w.multiply(p, s.patches(w, x, samples, ins, rows).T(), w.pixels(grads))
			}
		}
		out := w.open(dw, box{outs, ins, span{0, s.KernelH}, span{0, s.KernelW}})
		kernel.Copy(w.taps(out), w.result(p))
		dw.flush(out)
	})
}

// sumChannels sets dst to the sum of each channel of g.
func sumChannels(dst device.Buffer, g grid) {
	checkLen(g.channels, dst)
	plane := g.height * g.width
	if g.channelsLast {
		SumRows{Dst: dst, Src: g.buffer, Rows: g.samples * plane, Cols: g.channels}.Run()
		return
	}
	inParallel(g.channels, ceilDiv(streamPiece, max(g.samples*plane, 1)), func(w *workspace, lo, hi int) {
		sums := w.floats.take(hi - lo)
		start := w.checkpoint()
		for c := lo; c < hi; c++ {
			var total float64
			for n := range g.samples {
				from := (n*g.channels + c) * plane
				sum, _ := kernel.Moments(w.input(g.buffer.Slice(from, from+plane)), 0)
				total += sum
				w.rewind(start)
			}
			sums[c-lo] = float32(total)
		}
		narrow(dst.Slice(lo, hi), sums)
	})
}
