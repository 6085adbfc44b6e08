package report

import (
	"bytes"
	"image"
	"image/png"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/plot/plotter"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

func steps(losses ...float64) (steps []rundir.Step) {
	for i, loss := range losses {
		steps = append(steps, rundir.Step{Step: i + 1, Loss: rundir.Float(loss), GradNorm: rundir.Float(loss), Skipped: math.IsNaN(loss)})
	}
	return steps
}

func TestDrawsAnyRun(t *testing.T) {
	for name, steps := range map[string][]rundir.Step{
		"one step":       steps(2),
		"nothing finite": steps(math.NaN(), math.Inf(1)),
		"huge and tiny":  steps(1e38, math.NaN(), 1e-45),
		"long and zero":  steps(make([]float64, 10_000)...),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			picture := Picture{Image: image.NewGray(image.Rect(0, 0, 3, 9)), Caption: "猫\n", Mistake: strings.Repeat("long ", 1000)}
			var buf bytes.Buffer
			require.NoError(t, Report{Steps: steps, Clip: 1, HostBudget: 1 << 20, Gallery: []Row{{"row", []Picture{picture}}}}.WritePNG(&buf))
			size, err := png.DecodeConfig(&buf)
			require.NoError(t, err)
			assert.Equal(t, 1433, size.Width)
		})
	}
}

func TestACaptionIsOneLineThatFitsItsPicture(t *testing.T) {
	font := style(9, muted, 0, 0)
	assert.Equal(t, "sea lion", shorten(" sea\n lion", font))
	assert.Equal(t, "German shor…", shorten("German short-haired pointer", font))
}

func TestCurveAveragesTheFiniteValuesOfAStretch(t *testing.T) {
	losses := make([]float64, 3*maxPoints)
	copy(losses, []float64{1, math.NaN(), 3, math.NaN(), math.Inf(1), math.NaN(), 4, 5, 9})
	c := Report{Steps: steps(losses...)}.newChart("")
	line := c.curve(blue, func(s rundir.Step) rundir.Float { return s.Loss })
	require.Len(t, line.XYs, maxPoints-1)
	assert.Equal(t, []float64{2, 2, 8, 6}, []float64{line.XYs[0].X, line.XYs[0].Y, line.XYs[1].X, line.XYs[1].Y})
	assert.InDelta(t, 9, c.Y.Max, 0, "the band reaches the greatest value")
}

func TestLossChartHasTheFiniteEvalLosses(t *testing.T) {
	r := Report{Steps: steps(3, 2, 2, 1)}
	assert.Equal(t, "Training loss", r.loss().Title.Text)
	r.FirstEvalLoss, r.Steps[1].EvalLoss, r.Steps[3].EvalLoss = new(rundir.Float(9)), new(rundir.Float(math.NaN())), new(rundir.Float(2))
	assert.Equal(t, plotter.XYs{{X: 0, Y: 9}, {X: 4, Y: 2}}, r.evalLosses())
	assert.Greater(t, r.loss().Y.Max, 9.0)

	var buf bytes.Buffer
	require.NoError(t, r.WritePNG(&buf))
	size, err := png.DecodeConfig(&buf)
	require.NoError(t, err)
	assert.Equal(t, 827, size.Height, "a page with no pictures ends under its charts")
}
