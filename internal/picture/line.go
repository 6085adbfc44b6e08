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
	case *image.YCbCr:
		l.walkYCbCr(m, p, step)
	default:
		for i := range l[0] {
			c := m.At(p.X+i*step.X, p.Y+i*step.Y)
			r, g, b, _ := c.RGBA()
			if c, ok := c.(color.NRGBA); ok {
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

// walkYCbCr interpolates chroma that is stored at half resolution, as libjpeg does: three parts of the nearest
// sample to one of the next. Merely repeating samples, as m.At does, is tens of levels off at coloured edges.
func (l *line) walkYCbCr(m *image.YCbCr, p, step image.Point) {
	var reach image.Point // 1 along each axis that is interpolated
	switch narrow := m.Rect.Dx() <= 4; {
	case m.SubsampleRatio == image.YCbCrSubsampleRatio420 && !narrow:
		reach = image.Pt(1, 1)
	case m.SubsampleRatio == image.YCbCrSubsampleRatio422 && !narrow:
		reach = image.Pt(1, 0)
	case m.SubsampleRatio == image.YCbCrSubsampleRatio440:
		reach = image.Pt(0, 1)
	}
	for i := range l[0] {
		near := m.COffset(p.X, p.Y)
		across := reach.X * neighbour(p.X, m.Rect.Min.X, m.Rect.Max.X)
		down := reach.Y * neighbour(p.Y, m.Rect.Min.Y, m.Rect.Max.Y) * m.CStride
		blend := func(c []byte) byte {
			return byte((9*int(c[near]) + 3*int(c[near+across]) + 3*int(c[near+down]) + int(c[near+across+down]) + 8) >> 4)
		}
		l[0][i], l[1][i], l[2][i] = color.YCbCrToRGB(m.Y[m.YOffset(p.X, p.Y)], blend(m.Cb), blend(m.Cr))
		p = p.Add(step)
	}
}

// neighbour returns the side, -1 or 1, on which pixel x of [lo,hi) has its second nearest chroma sample, or 0 if
// that is beyond the edge.
func neighbour(x, lo, hi int) int {
	if side := x&1*2 - 1; lo <= x+side && x+side < hi {
		return side
	}
	return 0
}
