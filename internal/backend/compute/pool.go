package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// MaxPool sets Y to the first greatest value in each window of X, and the int32 Places to which pixel of its
// image that is. Places is NHWC in either layout.
type MaxPool struct {
	Y, Places, X device.Buffer
	Shape        PoolShape
}

// Run implements driver.Kernel.
func (k MaxPool) Run() {
	checkLen(k.Y.Len(), k.Places)
	all, width := elements[int32](k.Places), k.Shape.Width
	k.Shape.pool(k.Y, k.X, func(o window, x *view) {
		places := all[o.at:][:len(o.values)]
		copy(o.values, x.channels(o.sample, o.y.lo, o.x.lo))
		places[0] = int32(o.y.lo*width + o.x.lo)
		replicate(places, 1)
		for i := o.y.lo; i < o.y.hi; i++ {
			for j := o.x.lo; j < o.x.hi; j++ {
				cpu.Raise(o.values, places, x.channels(o.sample, i, j), int32(i*width+j))
			}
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
	checkLen(k.DY.Len(), k.Places)
	all, width := elements[int32](k.Places), k.Shape.Width
	k.Shape.unpool(k.DX, k.DY, func(o window, dx *view) {
		places := all[o.at:][:len(o.values)]
		for i := o.y.lo; i < o.y.hi; i++ {
			for j := o.x.lo; j < o.x.hi; j++ {
				cpu.AddAt(dx.channels(o.sample, i, j), places, o.values, int32(i*width+j))
			}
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
	k.Shape.pool(k.Y, k.X, func(o window, x *view) {
		clear(o.values)
		for i := o.y.lo; i < o.y.hi; i++ {
			for j := o.x.lo; j < o.x.hi; j++ {
				cpu.Add(o.values, o.values, x.channels(o.sample, i, j))
			}
		}
		k.Shape.share(o.values)
	})
}

// AvgPoolGrad sets DX to the gradient of an AvgPool's input.
type AvgPoolGrad struct {
	DX, DY device.Buffer
	Shape  PoolShape
}

// Run implements driver.Kernel.
func (k AvgPoolGrad) Run() {
	k.Shape.unpool(k.DX, k.DY, func(o window, dx *view) {
		k.Shape.share(o.values)
		for i := o.y.lo; i < o.y.hi; i++ {
			for j := o.x.lo; j < o.x.hi; j++ {
				sums := dx.channels(o.sample, i, j)
				cpu.Add(sums, sums, o.values)
			}
		}
	})
}

// share divides values by a window's area.
func (s PoolShape) share(values []float32) {
	for i := range values {
		values[i] /= float32(s.Size * s.Size)
	}
}
