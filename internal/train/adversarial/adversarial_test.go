package adversarial

import (
	"bytes"
	"image/color"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/internal/testkit/imagesettest"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/report"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// blanks returns black images of one class, and an untrained model for them.
func blanks(t *testing.T, label byte) (*imageset.Set, *vision.Model) {
	t.Helper()
	const count = 50
	shape := imageset.Shape{Channels: 1, Height: 4, Width: 4}
	set := imagesettest.Grey(t, shape.Height, shape.Width, make([]byte, count*16), bytes.Repeat([]byte{label}, count))
	model, err := vision.Find(t.Context(), vision.Request{Model: vision.SmallCNN, Data: shape, Classes: 2})
	require.NoError(t, err)
	return set, model
}

// listener keeps the shares of a score that it hears of.
type listener struct {
	train.Progress
	shares []float64
}

func (l *listener) Scoring(share float64) { l.shares = append(l.shares, share) }
func (*listener) Note(string)             {}

func scoreOf(t *testing.T, model *vision.Model, set *imageset.Set, trial Trial, progress train.Progress) (score Score) {
	t.Helper()
	_, err := scorer{model, set, set.Heap, train.Resources{}}.run(t.Context(), 1, progress, func(scoring scoring, _ bool) (err error) {
		score, err = scoring(trial, set.Len())
		return err
	})
	require.NoError(t, err)
	return score
}

func TestImageThatIsWrongWhenCleanIsNeverRobust(t *testing.T) {
	var wrong int
	for label := range byte(2) {
		set, model := blanks(t, label)
		score := scoreOf(t, model, set, Trial{Eps: 1, Steps: 0, Restarts: 1, Seed: 1}, new(listener))
		if score.Right == 0 {
			wrong++
			right := func(p report.Picture) bool { return p.Mistake == "" }
			assert.True(t, slices.ContainsFunc(score.gallery[2].Pictures, right), "noise makes some images right")
			assert.Zero(t, score.Robust())
		}
	}
	assert.Equal(t, 1, wrong)
}

func TestProgressIsToldAtEveryStepOfTheAttack(t *testing.T) {
	set, model := blanks(t, 0)
	var heard listener
	scoreOf(t, model, set, Trial{Eps: 0.1, Steps: 2, Restarts: 2}, &heard)
	assert.Equal(t, []float64{0.25, 0.5, 0.75, 1}, heard.shares)
}

// The intervals are those of Newcombe 1998, "Two-sided confidence intervals for the single proportion", table I.
func TestTheIntervalIsWilsons(t *testing.T) {
	for counts, want := range map[[2]int][]float64{{81, 263}: {0.2553, 0.3662}, {0, 20}: {0, 0.1611}, {1, 29}: {0.0061, 0.1718}} {
		got := Score{Images: counts[1], Standing: counts[:1]}.Interval()
		assert.InDeltaSlice(t, want, got[:], 5e-5)
	}
}

func TestMaskingIsSuspectedBeyondChance(t *testing.T) {
	masked := func(standing ...int) int {
		return Score{Trial: Trial{Suite: Suites["auto"]}, Images: 1000, Standing: standing}.Masked()
	}
	assert.Equal(t, []int{0, 3}, []int{masked(600, 550, 500, 498), masked(600, 550, 500, 497)})
}

func TestTheLeastBudgetCoversOpeningTheData(t *testing.T) {
	const count = 200_000
	_, model := blanks(t, 0)
	set := imagesettest.Grey(t, 4, 4, make([]byte, count*16), make([]byte, count)).Spread(1)
	require.Greater(t, set.Opening(), set.Heap(model.Config.View(), 1), "what grows is there twice")
	sizes, err := sizing.Fit(t.Context(), scorer{model, set, set.Heap, train.Resources{}}.job(1), sizing.Budget{})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, sizes.Least.Host, sizes.Runtime+set.Opening())
}

func TestGalleryHasColoursAndNames(t *testing.T) {
	o := outcome{
		batch:        imageset.Batch{Shape: imageset.Shape{Channels: 3, Height: 1, Width: 2}, Indices: []int{0}, Labels: []int32{1}},
		cleanClasses: []int32{1}, attackClasses: []int32{2},
	}
	o.batch.Images, o.attacked.Images = []float32{0, 1, 0, 0.25, 0, 0}, []float32{0, 0.75, 0, 0.5, 0, 0}
	rows := o.gallery([]string{"cat", "dog"})
	for row, want := range []struct {
		colour           color.RGBA
		caption, mistake string
	}{{color.RGBA{255, 64, 0, 255}, "dog", ""}, {color.RGBA{0, 255, 128, 255}, "", ""}, {color.RGBA{191, 128, 0, 255}, "dog", "as class 2"}} {
		got := rows[row].Pictures[0]
		assert.Equal(t, []any{want.colour, want.caption, want.mistake}, []any{got.Image.At(1, 0), got.Caption, got.Mistake})
	}
	names := classNames{"猫", "собака"}
	assert.Equal(t, []string{"class 0", "собака"}, []string{names.of(0), names.of(1)}, "the report's font has no Chinese")
}

func TestOverflowingModelIsNeverRight(t *testing.T) {
	set, model := blanks(t, 0)
	for i, spec := range model.Specs {
		model.Specs[i] = nn.Constant(spec.Name, 1e30, spec.Shape...)
	}
	score := scoreOf(t, model, set, Trial{Eps: 0.1, Steps: 1, Restarts: 1}, new(listener))
	assert.Zero(t, score.Clean())
	assert.Zero(t, score.Robust())
}

func TestClassifierComputesOnItsEnginesDevice(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		_, model := blanks(t, 0)
		pool, err := offload.NewPool(offload.Budget{On: on})
		require.NoError(t, err)
		defer pool.Close()
		config := zero.Config{Rule: optim.NewSGD(1), Memory: pool}
		engine, err := zero.New(t.Context(), comm.Single(), model.Specs, config)
		require.NoError(t, err)
		defer engine.Abort()
		c, err := newClassifier(train.Worker{Engine: engine, Tape: ops.Options{Device: on}}, model.Config)
		require.NoError(t, err)
		image := slices.Repeat([]float32{0.5}, 16)
		require.NoError(t, underAttack{t.Context(), c}.Gradient(image, func(logits []float32) { copy(logits, []float32{0, 0}) }))
		assert.Equal(t, make([]float32, 16), image)
		logits, err := c.logits(t.Context(), image)
		require.NoError(t, err)
		assert.Len(t, logits, 2)
	})
}
