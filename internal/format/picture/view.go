package picture

import (
	"cmp"
	"fmt"
	"image"
	"math"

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
