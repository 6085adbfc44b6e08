package picture

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"io"
	"strconv"

	"github.com/bep/imagemeta"
)

// An orientation is the value of EXIF's tag of that name, from 1 (stored upright) to 8, or 0 if there is none.
type orientation int

// axes holds the steps through the stored picture that lead right and down in the upright one.
var axes = [9]struct{ right, down image.Point }{
	0: {east, south},
	1: {east, south}, 2: {west, south}, 3: {west, north}, 4: {east, north},
	5: {south, east}, 6: {north, east}, 7: {north, west}, 8: {south, west},
}

var east, west, south, north = image.Pt(1, 0), image.Pt(-1, 0), image.Pt(0, 1), image.Pt(0, -1)

// readOrientation consumes n bytes that start with EXIF data. Only a failure to read them is an error: editors
// often leave broken EXIF in a sound picture, and viewers then show it as it is stored.
func readOrientation(r io.Reader, n int64) (o orientation, err error) {
	exif := make([]byte, min(n, maxExif))
	if _, err := io.ReadFull(r, exif); err != nil {
		return 0, err
	}
	_ = imagemeta.Decode(imagemeta.Options{
		R:           bytes.NewReader(bytes.TrimPrefix(exif, []byte(exifLabel))),
		ImageFormat: imagemeta.TIFF, Sources: imagemeta.EXIF,
		LimitNumTags: 1000, LimitTagSize: 4, // tags are sorted, and this one is small and among the first
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Namespace == "IFD0" && tag.Tag == "Orientation" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			// Cameras differ in the type of integer.
			if value, _ := strconv.Atoi(fmt.Sprint(tag.Value)); 0 < value && value < len(axes) {
				o = orientation(value)
			}
			return imagemeta.ErrStopWalking
		},
	})
	_, err = io.CopyN(io.Discard, r, n-int64(len(exif)))
	return o, err
}

// bounds returns those of the upright picture.
func (o orientation) bounds(stored image.Rectangle) image.Rectangle {
	if axes[o].right.X == 0 {
		return image.Rect(0, 0, stored.Dy(), stored.Dx())
	}
	return stored
}

func (o orientation) apply(m image.Image) image.Image {
	if o <= 1 {
		return m
	}
	return &turned{m, o}
}

// turned shows a decoded picture upright without copying it.
type turned struct {
	stored image.Image
	orientation
}

func (t *turned) ColorModel() color.Model { return t.stored.ColorModel() }
func (t *turned) Bounds() image.Rectangle { return t.bounds(t.stored.Bounds()) }

func (t *turned) At(x, y int) color.Color {
	p := t.locate(image.Pt(x, y))
	return t.stored.At(p.X, p.Y)
}

// locate returns where a pixel of the upright picture is stored.
func (t *turned) locate(p image.Point) image.Point {
	right, down := axes[t.orientation].right, axes[t.orientation].down
	p = right.Mul(p.X).Add(down.Mul(p.Y))
	if right.X+down.X < 0 {
		p.X += t.stored.Bounds().Dx() - 1
	}
	if right.Y+down.Y < 0 {
		p.Y += t.stored.Bounds().Dy() - 1
	}
	return p
}
