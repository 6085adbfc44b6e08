package picture

import (
	"cmp"
	"fmt"
	"image"
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// A View says how a picture becomes a model's input.
type View struct {
	Channels, Height, Width int     // 1 or 3 channels
	CropPct                 float64 // timm's crop_pct: the window's share of the resized picture's side; 0 means 1
	Filter                  string  // "bilinear" or "bicubic"; "" means bilinear
}

// Jitter varies a sample for training. The zero value gives the centre, unflipped.
type Jitter struct {
	// Crop puts the window at a random place. It can always move an eighth of its size either way, if need be
	// over the picture's edge, where it shows black: for CIFAR, that is the usual crop after padding by 4.
	Crop  bool
	Flip  bool          // mirrors half of the samples
	Draws random.Stream // this sample's own
}

// Render sets dst to m as [channels,height,width], in multiples of 1/255 from 0 to 1. It resizes m until it just
// covers the view's size over CropPct, and takes a window from that. A picture that has the view's height and
// width is not resized, and costs no allocation. The view must be valid, and m not empty.
func (v View) Render(dst []float32, m image.Image, j Jitter) {
	own, window := m.Bounds().Size(), image.Pt(v.Width, v.Height)
	size := own
	if own != window {
		size = v.resized(own)
	}
	corner := image.Pt(j.place(0, size.X, window.X), j.place(1, size.Y, window.Y))
	c := canvas{dst[:v.Channels*v.Height*v.Width], v.Channels, image.Rectangle{corner, corner.Add(window)}}
	if c.shown(size) != c.window {
		clear(c.values)
	}
	if size == own {
		c.copy(m)
	} else {
		v.filter().resample(c, m, size)
	}
	if j.Flip && j.Draws.Bits(2)&1 == 1 {
		c.mirror()
	}
}

// Cost returns the most Go heap that Decode and Render take for a picture. It never falls as the header's bytes,
// width or height grow, so the largest of each give a bound for a whole set.
func (v View) Cost(h Header) int64 {
	width, height := int64(h.Bounds.Dx()), int64(h.Bounds.Dy())
	const perSource, perWindow = 32, 128 // bytes of taps and lines for each pixel along a side
	const rounding = 64 << 10            // by the allocator
	narrowed := height * int64(v.Channels*v.Width)
	return h.Bytes + narrowed + perSource*(width+height) + perWindow*int64(v.Width+v.Height) + rounding
}

func (v View) filter() filter {
	f, ok := filters[v.Filter]
	if !ok {
		panic(fmt.Sprintf("picture: no filter %q", v.Filter))
	}
	return f
}

// resized returns the size that timm gives a picture before cropping it.
func (v View) resized(own image.Point) image.Point {
	share := cmp.Or(v.CropPct, 1)
	width, height := max(math.Floor(float64(v.Width)/share), 1), max(math.Floor(float64(v.Height)/share), 1)
	x, y := float64(own.X), float64(own.Y)
	if width == height { // torchvision's Resize, which rounds down
		return image.Pt(int(width*x/min(x, y)), int(width*y/min(x, y)))
	}
	ratio := min(x/width, y/height) // timm's own ResizeKeepRatio, which rounds as Python does
	return image.Pt(int(math.RoundToEven(x/ratio)), int(math.RoundToEven(y/ratio)))
}

// place returns where the window starts along an axis of the resized picture.
func (j Jitter) place(axis uint64, size, window int) int {
	spare := size - window
	centre := spare / 2 // torchvision rounds down when it pads, and to even when it crops
	if spare > 0 {
		centre = int(math.RoundToEven(float64(spare) / 2))
	}
	if !j.Crop {
		return centre
	}
	lo, hi := min(0, centre-window/8), max(spare, centre+window/8)
	return lo + int(j.Draws.Bits(axis)%uint64(hi-lo+1))
}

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
