package compute

import (
	"iter"

	"github.com/zeroshard/zeroshard/device"
)

// PoolShape describes a square window moved over each of Planes images. Every window overlaps its image.
type PoolShape struct{ Planes, Height, Width, Size, Stride, Padding int }

// Out returns the height and width of the output.
func (s PoolShape) Out() (h, w int) {
	return (s.Height+2*s.Padding-s.Size)/s.Stride + 1, (s.Width+2*s.Padding-s.Size)/s.Stride + 1
}

// A poolWindow is the part of a window that lies inside its image, as offsets into a run of planes.
type poolWindow struct {
	plane      int // where its image starts
	start, end int // where its first row starts, and where the row after its last would
	width      int
}

// windows yields each output of a run of planes with its window, in order.
func (s PoolShape) windows(outputs int) iter.Seq2[int, poolWindow] {
	return func(yield func(int, poolWindow) bool) {
		outH, outW := s.Out()
		for out, plane := 0, 0; out < outputs; plane += s.Height * s.Width {
			for i := range outH {
				top, bottom := s.span(i, s.Height)
				for j := range outW {
					left, right := s.span(j, s.Width)
					if !yield(out, poolWindow{plane, plane + top*s.Width + left, plane + bottom*s.Width + left, right - left}) {
						return
					}
					out++
				}
			}
		}
	}
}

// span returns what the ith window along a side covers of it.
func (s PoolShape) span(i, side int) (lo, hi int) {
	lo = i*s.Stride - s.Padding
	return max(lo, 0), min(lo+s.Size, side)
}

// MaxPool sets Y to the first greatest value in each window of X, and the int32 Places to where that is in its image.
type MaxPool struct {
	Y, Places, X device.Buffer
	Shape        PoolShape
}

// Run implements driver.Kernel.
func (k MaxPool) Run() {
	s := k.Shape
	outH, outW := s.Out()
	rowOperands{dst: k.Y, a: k.X}.each(s.Planes, func(first int, y, x, _, _ []float32) {
		places := elements[int32](k.Places)[first*outH*outW:]
		for out, w := range s.windows(len(y)) {
			best, place := x[w.start], w.start
			for row := w.start; row < w.end; row += s.Width {
				for i, v := range x[row:][:w.width] {
					if beats(v, best) {
						best, place = v, row+i
					}
				}
			}
			y[out], places[out] = best, int32(place-w.plane)
		}
	})
}

// MaxPoolGrad sets DX to the gradient of a MaxPool's input.
type MaxPoolGrad struct {
	DX, DY, Places device.Buffer
	Shape          PoolShape
}

// Run implements driver.Kernel.
func (k MaxPoolGrad) Run() {
	s := k.Shape
	outH, outW := s.Out()
	rowOperands{dst: k.DX, a: k.DY}.each(s.Planes, func(first int, dx, dy, _, _ []float32) {
		places := elements[int32](k.Places)[first*outH*outW:]
		clear(dx)
		for out, w := range s.windows(len(dy)) {
			dx[w.plane+int(places[out])] += dy[out]
		}
	})
}

// AvgPool sets Y to the mean of each window of X, in which padding counts as zeros.
type AvgPool struct {
	Y, X  device.Buffer
	Shape PoolShape
}

// Run implements driver.Kernel.
func (k AvgPool) Run() {
	s := k.Shape
	rowOperands{dst: k.Y, a: k.X}.each(s.Planes, func(_ int, y, x, _, _ []float32) {
		for out, w := range s.windows(len(y)) {
			var sum float32
			for row := w.start; row < w.end; row += s.Width {
				for _, v := range x[row:][:w.width] {
					sum += v
				}
			}
			y[out] = sum / float32(s.Size*s.Size)
		}
	})
}

// AvgPoolGrad sets DX to the gradient of an AvgPool's input.
type AvgPoolGrad struct {
	DX, DY device.Buffer
	Shape  PoolShape
}

// Run implements driver.Kernel.
func (k AvgPoolGrad) Run() {
	s := k.Shape
	rowOperands{dst: k.DX, a: k.DY}.each(s.Planes, func(_ int, dx, dy, _, _ []float32) {
		clear(dx)
		for out, w := range s.windows(len(dy)) {
			share := dy[out] / float32(s.Size*s.Size)
			for row := w.start; row < w.end; row += s.Width {
				covered := dx[row:][:w.width]
				for i := range covered {
					covered[i] += share
				}
			}
		}
	})
}
