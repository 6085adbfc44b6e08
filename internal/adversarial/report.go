package adversarial

import (
	"fmt"
	"image"
	"strings"

	"github.com/zeroshard/zeroshard/internal/report"
)

func (s Summary) title() string {
	return fmt.Sprintf("%.1f%% clean, %.1f%% under PGD-%d at eps %.3g", 100*s.CleanAccuracy, 100*s.PGDAccuracy, ScoreSteps, s.Settings.Eps)
}

func (s Summary) subtitle() string {
	return strings.Join([]string{
		fmt.Sprintf("%d training and %d test images", s.TrainImages, s.TestImages),
		"method " + s.Settings.Method,
		s.Settings.Optimizer,
		s.Settings.Precision,
		fmt.Sprintf("ranks %d, stage %d", s.Settings.Ranks, s.Settings.Stage),
		fmt.Sprintf("trained in %.1f s", s.TrainSeconds),
	}, "   ·   ")
}

// gallery shows the first images before and after the attack, and the difference stretched from black to white.
func (o outcome) gallery(eps float64) []report.Row {
	rows := []report.Row{{Title: "Test image"}, {Title: "Perturbation"}, {Title: "After attack"}}
	shape := o.batch.Shape
	for i, label := range o.batch.Labels[:min(o.batch.Len(), report.RowLen)] {
		clean, attacked := o.batch.Images[i*shape.Len():], o.attacked[i*shape.Len():]
		draw := func(value func(j int) float32) image.Image {
			gray := image.NewGray(image.Rect(0, 0, shape.Width, shape.Height))
			for j := range gray.Pix {
				gray.Pix[j] = uint8(255*min(max(value(j), 0), 1) + 0.5)
			}
			return gray
		}
		for row, picture := range []report.Picture{
			classified(draw(func(j int) float32 { return clean[j] }), o.cleanClasses[i], label),
			{Image: draw(func(j int) float32 { return 0.5 + (attacked[j]-clean[j])/float32(2*max(eps, 1e-9)) })},
			classified(draw(func(j int) float32 { return attacked[j] }), o.attackClasses[i], label),
		} {
			rows[row].Pictures = append(rows[row].Pictures, picture)
		}
	}
	return rows
}

func classified(img image.Image, class, label int32) report.Picture {
	if class == label {
		return report.Picture{Image: img, Caption: fmt.Sprintf("class %d", class)}
	}
	return report.Picture{Image: img, Caption: fmt.Sprintf("%d taken for %d", label, class), Wrong: true}
}
