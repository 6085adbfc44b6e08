package report

import (
	"cmp"
	"fmt"
	"image/color"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// maxPoints bounds the points on a curve, so that a long run is as legible and as quick to draw as a short one.
const maxPoints = 125

const mebibyte = 1 << 20

func (r Report) loss() *plot.Plot {
	c := r.newChart("Training loss")
	training := c.curve(blue, func(s rundir.Step) rundir.Float { return s.Loss })
	if points := r.evalLosses(); len(points) > 0 {
		c.Title.Text = "Loss"
		c.Legend.Add("training", training)
		c.Legend.Add("evaluation", c.dots(orange, points, 3.5))
		c.Y.Max *= 1.15 // Fine-tuning lowers a loss only a little, so it would run through the legend.
	}
	return c.Plot
}

func (r Report) evalLosses() (points plotter.XYs) {
	add := func(step int, loss *rundir.Float) {
		if loss != nil && loss.Finite() {
			points = append(points, plotter.XY{X: float64(step), Y: float64(*loss)})
		}
	}
	add(0, r.FirstEvalLoss)
	for _, s := range r.Steps {
		add(s.Step, s.EvalLoss)
	}
	return points
}

// accuracy returns nil for a run that has none.
func (r Report) accuracy() *plot.Plot {
	if len(r.Steps) == 0 || r.Steps[0].Accuracy == nil {
		return nil
	}
	c := r.newChart("Accuracy (%)")
	c.Legend.Add("on its own attack", c.curve(blue, func(s rundir.Step) rundir.Float { return 100 * *cmp.Or(s.Accuracy, new(rundir.Float)) }))
	var watched plotter.XYs
	for _, s := range r.Steps {
		if s.PGDAccuracy != nil {
			watched = append(watched, plotter.XY{X: float64(s.Step), Y: 100 * float64(*s.PGDAccuracy)})
		}
	}
	c.Legend.Add("under PGD", c.dots(orange, watched, 3.5))
	c.Y.Max = 100
	return c.Plot
}

func (r Report) gradNorm() *plot.Plot {
	c := r.newChart("Gradient norm before clipping")
	c.curve(blue, func(s rundir.Step) rundir.Float { return s.GradNorm })
	var clipped, skipped int
	for _, s := range r.Steps {
		if s.Skipped {
			skipped++
		} else if float64(s.GradNorm) > r.Clip {
			clipped++
		}
	}
	if r.Clip > 0 {
		c.limit(red, fmt.Sprintf("threshold: %d of %d steps clipped", clipped, len(r.Steps)), r.Clip)
	}
	if skipped > 0 {
		c.Legend.Add(fmt.Sprintf("not finite: %d of %d steps skipped", skipped, len(r.Steps)))
	}
	return c.Plot
}

func (r Report) rate() *plot.Plot {
	c := r.newChart("Learning rate")
	c.curve(blue, func(s rundir.Step) rundir.Float { return s.LR })
	return c.Plot
}

func (r Report) memory() *plot.Plot {
	c := r.newChart("Engine memory per tier (MiB)")
	headroom := 1.3 // These curves are level, and would run through the legend.
	if slices.ContainsFunc(r.Steps, func(s rundir.Step) bool { return s.DeviceBytes > 0 }) {
		c.Legend.Add("device", c.curve(green, func(s rundir.Step) rundir.Float { return rundir.Float(s.DeviceBytes) / mebibyte }))
		headroom = 1.8
	}
	c.Legend.Add("host", c.curve(blue, func(s rundir.Step) rundir.Float { return rundir.Float(s.HostBytes) / mebibyte }))
	c.Legend.Add("disk", c.curve(orange, func(s rundir.Step) rundir.Float { return rundir.Float(s.DiskBytes) / mebibyte }))
	if r.HostBudget > 0 {
		c.limit(red, "host budget", float64(r.HostBudget)/mebibyte)
	}
	if r.DeviceBudget > 0 {
		c.limit(green, "device budget", float64(r.DeviceBudget)/mebibyte)
	}
	c.Y.Max *= headroom
	return c.Plot
}

// A chart plots values from zero up against the step.
type chart struct {
	*plot.Plot
	steps []rundir.Step
}

func (r Report) newChart(title string) chart {
	p := plot.New()
	p.Title.Text, p.Title.TextStyle.Font, p.Title.TextStyle.Color, p.Title.Padding = title, sans(12), ink, 6
	p.Legend.Top, p.Legend.TextStyle.Font, p.Legend.TextStyle.Color = true, sans(9.5), ink
	p.Legend.Padding, p.Legend.YOffs = 3, -2
	p.X.Label.Text, p.X.Label.TextStyle.Font, p.X.Label.TextStyle.Color = "step", sans(9.5), muted
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Min, axis.Padding, axis.Color = 0, 0, muted
		axis.Tick.Marker, axis.Tick.Length, axis.Tick.Color = plot.TickerFunc(roundTicks), 3, muted
		axis.Tick.Label.Font, axis.Tick.Label.Color = sans(9), muted
	}
	p.X.Max, p.Y.Max = float64(max(len(r.Steps), 4)), 1e-30 // An empty range would be widened below zero.
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = faint, faint
	p.Add(grid)
	return chart{p, r.Steps}
}

// curve draws the mean of each stretch of steps over a band from its least to its greatest finite value.
func (c chart) curve(hue color.NRGBA, value func(rundir.Step) rundir.Float) *plotter.Line {
	var means, lows, highs plotter.XYs
	for stretch := range slices.Chunk(c.steps, 1+(len(c.steps)-1)/maxPoints) {
		n, sum, low, high := 0.0, 0.0, math.Inf(1), math.Inf(-1)
		for _, step := range stretch {
			if v := value(step); v.Finite() {
				n, sum, low, high = n+1, sum+float64(v), min(low, float64(v)), max(high, float64(v))
			}
		}
		if x := float64(stretch[0].Step+stretch[len(stretch)-1].Step) / 2; n > 0 {
			means = append(means, plotter.XY{X: x, Y: sum / n})
			lows, highs = append(lows, plotter.XY{X: x, Y: low}), append(highs, plotter.XY{X: x, Y: high})
		}
	}
	line := &plotter.Line{XYs: means, LineStyle: draw.LineStyle{Color: hue, Width: 1.4}}
	slices.Reverse(lows)
	band := &plotter.Polygon{XYs: []plotter.XYs{slices.Concat(highs, lows)}, Color: color.NRGBA{hue.R, hue.G, hue.B, 0x38}}
	c.Add(band, line)
	c.dots(hue, means, 2.5) // A curve of one point is still seen.
	return line
}

// dots marks points, the smaller the more there are.
func (c chart) dots(hue color.NRGBA, points plotter.XYs, largest vg.Length) *plotter.Scatter {
	radius := max(largest-1.9, largest-vg.Length(len(points))/15)
	dots := &plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: hue, Radius: radius, Shape: draw.CircleGlyph{}}}
	c.Add(dots)
	return dots
}

func (c chart) limit(hue color.NRGBA, name string, y float64) {
	line := &plotter.Line{
		XYs:       plotter.XYs{{X: 0, Y: y}, {X: c.X.Max, Y: y}},
		LineStyle: draw.LineStyle{Color: hue, Width: 1, Dashes: []vg.Length{5, 3}},
	}
	c.Add(line)
	c.Legend.Add(name, line)
}

// roundTicks marks multiples of 1, 2 or 5 times a power of ten, from zero.
func roundTicks(_, top float64) (ticks []plot.Tick) {
	power := math.Pow(10, math.Floor(math.Log10(top/3)))
	spacing := 5 * power
	for _, multiple := range []float64{2, 1} {
		if top/(multiple*power) < 7.5 {
			spacing = multiple * power
		}
	}
	for i := 0.0; i*spacing <= top; i++ {
		ticks = append(ticks, plot.Tick{Value: i * spacing, Label: fmt.Sprintf("%.7g", i*spacing)})
	}
	return ticks
}
