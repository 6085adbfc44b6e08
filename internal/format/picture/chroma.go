package picture

import "image"

// A subsampling says how chroma is stored along one axis, and how libjpeg brings it back.
type subsampling struct {
	shift  int // a sample stands for 1<<shift pixels
	smooth int // 1 if a pixel takes three parts of its sample and one of the next nearest, 0 if its own alone
	dither int // sixteenths that odd pixels add before rounding down
}

// subsamplings holds, for each ratio, the two axes and the sixteenths that all pixels add.
var subsamplings = [...]struct {
	x, y subsampling
	bias int
}{
	image.YCbCrSubsampleRatio444: {},
	image.YCbCrSubsampleRatio422: {x: subsampling{1, 1, 4}, bias: 4},
	image.YCbCrSubsampleRatio440: {y: subsampling{1, 1, 4}, bias: 4},
	image.YCbCrSubsampleRatio420: {x: subsampling{1, 1, -1}, y: subsampling{1, 1, 0}, bias: 8},
	image.YCbCrSubsampleRatio411: {x: subsampling{shift: 2}},
	image.YCbCrSubsampleRatio410: {x: subsampling{shift: 2}, y: subsampling{shift: 1}},
}

// An axis is one of a picture's two, which starts at 0.
type axis struct {
	subsampling
	last, stride int // the last pixel, and the distance between chroma samples
}

// samples returns the offsets of the two chroma samples that pixel i takes from.
func (a *axis) samples(i int) (near, far int) {
	beside := min(max(i+a.smooth*(i&1*2-1), 0), a.last)
	return i >> (a.shift & 3) * a.stride, beside >> (a.shift & 3) * a.stride
}

// walkYCbCr is walk for a picture whose corner is (0,0), with libjpeg's arithmetic. Merely repeating chroma
// samples, as m.At does, is tens of levels off at coloured edges.
func (l *line) walkYCbCr(m *image.YCbCr, p, step image.Point) {
	s := subsamplings[m.SubsampleRatio]
	if s.x.smooth == 1 && m.Rect.Dx() <= 4 {
		s.x.smooth, s.y.smooth = 0, 0 // libjpeg wants over two samples in a row
	}
	along, other := axis{s.x, m.Rect.Dx() - 1, 1}, axis{s.y, m.Rect.Dy() - 1, m.CStride}
	gather(l[0], m.Y, m.YOffset(p.X, p.Y), step.X+step.Y*m.YStride)
	if step.X == 0 {
		along, other, p = other, along, image.Pt(p.Y, p.X)
	}
	near, far := other.samples(p.Y)
	bias := s.bias + p.Y&1*other.dither
	along.upsample(l[1], m.Cb[near:], m.Cb[far:], p.X, step.X+step.Y, bias)
	along.upsample(l[2], m.Cr[near:], m.Cr[far:], p.X, step.X+step.Y, bias)
	l.toRGB()
}

// upsample sets dst to the chroma of pixels i, i+step and so on, given the two lines of samples that they take from.
func (a *axis) upsample(dst, nearLine, farLine []byte, i, step, bias int) {
	for k := range dst {
		near, far := a.samples(i)
		sum := 3*(3*int(nearLine[near])+int(farLine[near])) + 3*int(nearLine[far]) + int(farLine[far])
		dst[k] = byte((sum + bias + i&1*a.dither) >> 4)
		i += step
	}
}

// toRGB converts a line of Y, Cb and Cr by JFIF's equations, in 16-bit fixed point.
func (l *line) toRGB() {
	red, green, blue := l[0], l[1][:len(l[0])], l[2][:len(l[0])]
	for i := range red {
		y, cb, cr := int32(red[i])<<16+1<<15, int32(green[i])-128, int32(blue[i])-128
		red[i] = clip((y + 91881*cr) >> 16)
		green[i] = clip((y - 22554*cb - 46802*cr) >> 16)
		blue[i] = clip((y + 116130*cb) >> 16)
	}
}
