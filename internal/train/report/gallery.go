package report

import (
	"image"
	"strings"
	"unicode"

	xdraw "golang.org/x/image/draw"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// RowLen is how many pictures fit in a Row.
const RowLen = 11

const (
	rowTitleWidth = 96
	pictureSide   = 60
	picturePitch  = (pageWidth - 2*margin - rowTitleWidth - pictureSide) / (RowLen - 1.0)
)

// draw takes the bitmap that lies behind c.
func (r Row) draw(c draw.Canvas, bitmap xdraw.Image) {
	middle := c.Max.Y - pictureSide/2
	c.FillText(style(10.5, ink, draw.XLeft, draw.YCenter), vg.Point{X: c.Min.X, Y: middle}, r.Title)
	for i, picture := range r.Pictures {
		picture.draw(c, bitmap, vg.Point{X: c.Min.X + rowTitleWidth + pictureSide/2 + vg.Length(i)*picturePitch, Y: middle})
	}
}

func (p Picture) draw(c draw.Canvas, bitmap xdraw.Image, centre vg.Point) {
	size := p.Image.Bounds().Size()
	half := vg.Point{X: vg.Length(size.X), Y: vg.Length(size.Y)}.Scale(pictureSide / 2 / vg.Length(max(size.X, size.Y)))
	pixel := func(at vg.Point) image.Point {
		return image.Pt(int(at.X.Dots(dpi)), bitmap.Bounds().Dy()-int(at.Y.Dots(dpi)))
	}
	// The canvas would interpolate, and blur a small image's pixels into one another.
	frame := image.Rectangle{Min: pixel(centre.Sub(half)), Max: pixel(centre.Add(half))}.Canon()
	xdraw.NearestNeighbor.Scale(bitmap, frame, p.Image, p.Image.Bounds(), xdraw.Src, nil)

	caption := style(9, muted, draw.XCenter, draw.YTop)
	c.FillText(caption, vg.Point{X: centre.X, Y: centre.Y - pictureSide/2 - 2}, shorten(p.Caption, caption))
	caption.Color = red
	c.FillText(caption, vg.Point{X: centre.X, Y: centre.Y - pictureSide/2 - 12}, shorten(p.Mistake, caption))
}

// Legible reports whether the font has all the letters of a caption. It leaves a gap for any other.
func Legible(caption string) bool {
	face := font.DefaultCache.Lookup(sans(0), 0).Face
	return !strings.ContainsFunc(caption, func(r rune) bool {
		glyph, _ := face.GlyphIndex(nil, r)
		return glyph == 0 && !unicode.IsSpace(r)
	})
}

// shorten returns as much of a caption as fits on one line between its neighbours.
func shorten(caption string, style text.Style) string {
	const mostRunes = 40 // more than ever fit
	caption = strings.Join(strings.Fields(caption), " ")
	runes := []rune(caption)
	for n := min(len(runes), mostRunes); style.Width(caption) > picturePitch-4; n-- {
		caption = string(runes[:n]) + "…"
	}
	return caption
}
