package picture

import (
	"image"
	"image/color"
)

// A line is a run of pixels, as three slices of one length: red, green and blue, or grey in the first alone.
type line [3][]byte

func newLine(buffer []byte, pixels int) line {
	return line{buffer[:pixels], buffer[pixels : 2*pixels], buffer[2*pixels : 3*pixels]}
}

// planes returns how many of a line's slices are needed to show m in a view of so many channels.
func planes(m image.Image, channels int) int {
	if model := m.ColorModel(); model == color.GrayModel || model == color.Gray16Model {
		return 1
	}
	return channels
}

// read sets the line's first n slices, as counted by planes, to m's pixels from a point rightwards.
func (l *line) read(m image.Image, from image.Point, n int) {
	step := east
	if t, ok := m.(*turned); ok {
		m, from, step = t.stored, t.locate(from), axes[t.orientation].right
	}
	if grey := l.walk(m, from, step); n == 1 && !grey {
		for i, r := range l[0] {
			l[0][i] = byte((19595*int(r) + 38470*int(l[1][i]) + 7471*int(l[2][i]) + 1<<15) >> 16) // ITU-R 601 luma
		}
	}
}

// walk sets the line to m's pixels at p, p+step and so on, and reports whether it holds grey.
func (l *line) walk(m image.Image, p, step image.Point) (grey bool) {
	if m, ok := m.(*image.YCbCr); ok && m.Rect.Min == (image.Point{}) {
		l.walkYCbCr(m, p, step)
		return false
	}
	switch m := m.(type) {
	case *image.Gray:
		gather(l[0], m.Pix, m.PixOffset(p.X, p.Y), step.X+step.Y*m.Stride)
		return true
	case *image.Gray16:
		gather(l[0], m.Pix, m.PixOffset(p.X, p.Y), 2*step.X+step.Y*m.Stride)
		return true
	case *image.RGBA: // the decoders use the premultiplied types for opaque pictures only
		l.split(m.Pix, m.PixOffset(p.X, p.Y), 4*step.X+step.Y*m.Stride, 1)
	case *image.NRGBA:
		l.split(m.Pix, m.PixOffset(p.X, p.Y), 4*step.X+step.Y*m.Stride, 1)
	case *image.RGBA64:
		l.split(m.Pix, m.PixOffset(p.X, p.Y), 8*step.X+step.Y*m.Stride, 2)
	case *image.NRGBA64:
		l.split(m.Pix, m.PixOffset(p.X, p.Y), 8*step.X+step.Y*m.Stride, 2)
	case *image.CMYK:
		at, stride := m.PixOffset(p.X, p.Y), 4*step.X+step.Y*m.Stride
		for c, plane := range l {
			for i := range plane {
				inks := m.Pix[at+i*stride:]
				plane[i] = byte((int(255-inks[c])*int(255-inks[3]) + 127) / 255)
			}
		}
	default:
		for i := range l[0] {
			c := m.At(p.X+i*step.X, p.Y+i*step.Y)
			r, g, b, _ := c.RGBA()
			if c, ok := c.(color.NRGBA); ok { // RGBA has multiplied the colour by its alpha
				r, g, b = uint32(c.R)<<8, uint32(c.G)<<8, uint32(c.B)<<8
			}
			l[0][i], l[1][i], l[2][i] = byte(r>>8), byte(g>>8), byte(b>>8)
		}
	}
	return false
}

// split takes the first byte of each of the first three samples of pixels that lie a stride apart.
func (l *line) split(pix []byte, at, stride, sample int) {
	for c, plane := range l {
		gather(plane, pix, at+c*sample, stride)
	}
}

func gather(dst, src []byte, at, stride int) {
	if stride == 1 {
		copy(dst, src[at:])
		return
	}
	for i := range dst {
		dst[i] = src[at]
		at += stride
	}
}
