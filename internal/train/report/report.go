// Package report draws a training run on one page.
package report

import (
	"image"
	"image/color"
	"image/png"
	"io"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// A Report is what is drawn.
type Report struct {
	Title, Subtitle string
	Steps           []rundir.Step
	FirstEvalLoss   *rundir.Float // before the first step, if it was measured
	Clip            float64       // the threshold on the gradient norm; 0 for none
	HostBudget      int64         // in bytes; 0 for none
	DeviceBudget    int64         // likewise
	Gallery         []Row         // below the charts
}

// A Row is a titled line of pictures.
type Row struct {
	Title    string
	Pictures []Picture
}

// A Picture is an image with a caption, and perhaps a line in red below that. A line that is too long is cut short.
type Picture struct {
	Image            image.Image
	Caption, Mistake string
}

const dpi = 120

// The page's measures, in points.
const (
	pageWidth    = 860
	margin       = 22
	headerHeight = 52
	chartsHeight = 400
	rowHeight    = 88
)

var (
	ink    = color.NRGBA{0x22, 0x26, 0x2b, 0xff}
	muted  = color.NRGBA{0x66, 0x6d, 0x75, 0xff}
	faint  = color.NRGBA{0xe6, 0xe8, 0xeb, 0xff}
	blue   = color.NRGBA{0x1f, 0x6f, 0xb8, 0xff}
	orange = color.NRGBA{0xe0, 0x84, 0x14, 0xff}
	green  = color.NRGBA{0x2e, 0x8b, 0x57, 0xff}
	red    = color.NRGBA{0xc4, 0x2b, 0x2b, 0xff}
)

// WritePNG draws the report.
func (r Report) WritePNG(w io.Writer) error {
	height := vg.Length(2*margin + headerHeight + chartsHeight + rowHeight*len(r.Gallery))
	canvas := vgimg.NewWith(vgimg.UseWH(pageWidth, height), vgimg.UseDPI(dpi))
	page := draw.Crop(draw.New(canvas), margin, -margin, margin, -margin)

	header := cutTop(&page, headerHeight)
	header.FillText(style(17, ink, draw.XLeft, draw.YTop), vg.Point{X: header.Min.X, Y: header.Max.Y}, r.Title)
	header.FillText(style(11, muted, draw.XLeft, draw.YTop), vg.Point{X: header.Min.X, Y: header.Max.Y - 23}, r.Subtitle)

	for _, row := range [][]*plot.Plot{{r.loss(), r.accuracy(), r.gradNorm()}, {r.rate(), r.memory()}} {
		row = slices.DeleteFunc(row, func(chart *plot.Plot) bool { return chart == nil })
		strip, tiles := cutTop(&page, chartsHeight/2), draw.Tiles{Rows: 1, Cols: len(row), PadX: 28, PadBottom: 14}
		for i, chart := range row {
			chart.Y.Max *= 1.12 // headroom
			chart.Draw(tiles.At(strip, i, 0))
		}
	}

	for _, row := range r.Gallery {
		row.draw(cutTop(&page, rowHeight), canvas.Image())
	}
	return (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(w, canvas.Image())
}

// cutTop takes a strip off the top of page.
func cutTop(page *draw.Canvas, height vg.Length) draw.Canvas {
	strip := *page
	page.Max.Y -= height
	strip.Min.Y = page.Max.Y
	return strip
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func style(size vg.Length, c color.Color, x text.XAlignment, y text.YAlignment) text.Style {
	return text.Style{Color: c, Font: sans(size), XAlign: x, YAlign: y, Handler: plot.DefaultTextHandler}
}
