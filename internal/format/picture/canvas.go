package picture

import (
	"image"
	"slices"
)

// fractions holds each level over 255, as torchvision's ToTensor gives it.
var fractions = func() (table [256]float32) {
	for i := range table {
		table[i] = float32(i) / 255
	}
	return table
}()

// A canvas is a model's input, laid over the resized picture.
type canvas struct {
	values   []float32 // [channels,height,width]
	channels int
	window   image.Rectangle // in the resized picture, whose corner is (0,0)
}

// shown returns the part of a resized picture that is inside the window.
func (c canvas) shown(size image.Point) image.Rectangle {
	return c.window.Intersect(image.Rectangle{Max: size})
}

// draw sets pixels from a point rightwards, given a plane for each channel or one for them all.
func (c *canvas) draw(from image.Point, planes [][]byte) {
	from = from.Sub(c.window.Min)
	for channel := range c.channels {
		plane := planes[min(channel, len(planes)-1)]
		dst := c.values[(channel*c.window.Dy()+from.Y)*c.window.Dx()+from.X:][:len(plane)]
		for i, level := range plane {
			dst[i] = fractions[level]
		}
	}
}

// copy draws m at its own size, in strips narrow enough for a line on the stack.
func (c canvas) copy(m image.Image) {
	const strip = 256
	var buffer [3 * strip]byte
	bounds, n := m.Bounds(), planes(m, c.channels)
	shown := c.shown(bounds.Size())
	for x := shown.Min.X; x < shown.Max.X; x += strip {
		l := newLine(buffer[:], min(strip, shown.Max.X-x))
		for y := shown.Min.Y; y < shown.Max.Y; y++ {
			l.read(m, bounds.Min.Add(image.Pt(x, y)), n)
			c.draw(image.Pt(x, y), l[:n])
		}
	}
}

func (c canvas) mirror() {
	for row := range slices.Chunk(c.values, c.window.Dx()) {
		slices.Reverse(row)
	}
}
