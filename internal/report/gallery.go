package report

import (
	"image"

	xdraw "golang.org/x/image/draw"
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

func (r Row) draw(c draw.Canvas) {
	middle := c.Max.Y - pictureSide/2
	c.FillText(style(10.5, ink, draw.XLeft, draw.YCenter), vg.Point{X: c.Min.X, Y: middle}, r.Title)
	for i, picture := range r.Pictures {
		picture.draw(c, vg.Point{X: c.Min.X + rowTitleWidth + pictureSide/2 + vg.Length(i)*picturePitch, Y: middle})
	}
}

func (p Picture) draw(c draw.Canvas, centre vg.Point) {
	size := p.Image.Bounds().Size()
	longer := max(size.X, size.Y)
	// The canvas interpolates, which would blur a small image's pixels into one another.
	sharp := image.NewNRGBA(image.Rectangle{Max: size.Mul(1 + 256/longer)})
	xdraw.NearestNeighbor.Scale(sharp, sharp.Bounds(), p.Image, p.Image.Bounds(), xdraw.Src, nil)
	half := vg.Point{X: vg.Length(size.X), Y: vg.Length(size.Y)}.Scale(pictureSide / 2 / vg.Length(longer))
	c.DrawImage(vg.Rectangle{Min: centre.Sub(half), Max: centre.Add(half)}, sharp)

	caption := style(9, muted, draw.XCenter, draw.YTop)
	if p.Wrong {
		caption.Color = red
	}
	c.FillText(caption, vg.Point{X: centre.X, Y: centre.Y - pictureSide/2 - 2}, p.Caption)
}
