package adversarial

import (
	"fmt"
	"image"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/internal/train/report"
)

const galleryRows = 3

// gallery shows the first images before and after the attack, and the difference stretched over the whole range.
func (o *outcome) gallery(names classNames) []report.Row {
	rows := [galleryRows]report.Row{{Title: "Clean image"}, {Title: "Perturbation"}, {Title: "After attack"}}
	shape := o.batch.Shape
	for i, label := range o.batch.Labels[:min(o.batch.Len(), report.RowLen)] {
		clean, attacked := o.batch.Images[i*shape.Len():], o.attacked.Images[i*shape.Len():]
		greatest := float32(1e-9)
		for j := range shape.Len() {
			greatest = max(greatest, attacked[j]-clean[j], clean[j]-attacked[j])
		}
		for row, picture := range [galleryRows]report.Picture{
			names.caption(paint(shape, func(j int) float32 { return clean[j] }), o.cleanClasses[i], label),
			{Image: paint(shape, func(j int) float32 { return 0.5 + (attacked[j]-clean[j])/(2*greatest) })},
			names.caption(paint(shape, func(j int) float32 { return attacked[j] }), o.attackClasses[i], label),
		} {
			rows[row].Pictures = append(rows[row].Pictures, picture)
		}
	}
	return rows[:]
}

// paint makes a picture of values in [0, 1], laid out as a model takes them. One channel stands for all three colours.
func paint(shape imageset.Shape, value func(j int) float32) image.Image {
	m, plane := image.NewRGBA(image.Rect(0, 0, shape.Width, shape.Height)), shape.Height*shape.Width
	for pixel := range plane {
		for colour := range 3 {
			m.Pix[4*pixel+colour] = uint8(255*min(max(value(colour%shape.Channels*plane+pixel), 0), 1) + 0.5)
		}
		m.Pix[4*pixel+3] = 255
	}
	return m
}

// classNames are those of a model's first classes, if it has any.
type classNames []string

func (n classNames) of(class int32) string {
	switch {
	case class == attack.NoClass:
		return "nothing"
	case int(class) < len(n) && report.Legible(n[class]):
		return n[class]
	}
	return fmt.Sprint("class ", class)
}

func (n classNames) caption(m image.Image, class, label int32) report.Picture {
	if class == label {
		return report.Picture{Image: m, Caption: n.of(label)}
	}
	return report.Picture{Image: m, Caption: n.of(label), Mistake: "as " + n.of(class)}
}
