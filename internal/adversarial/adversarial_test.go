package adversarial

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/devicetest"
	"github.com/zeroshard/zeroshard/internal/imageset"
	"github.com/zeroshard/zeroshard/internal/imageset/settest"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/vision"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// blanks returns black images of one class, and an untrained model for them.
func blanks(t *testing.T, label byte) (*imageset.Set, *vision.Model) {
	t.Helper()
	shape := imageset.Shape{Channels: 1, Height: 4, Width: 4}
	set := settest.Grey(t, shape.Height, shape.Width, make([]byte, scoreBatch*16), bytes.Repeat([]byte{label}, scoreBatch))
	model, err := vision.Find(t.Context(), vision.Request{Model: vision.SmallCNN, Data: shape, Classes: 2})
	require.NoError(t, err)
	return set, model
}

func TestImageThatIsWrongWhenCleanIsNeverRobust(t *testing.T) {
	var wrong int
	for label := range byte(2) {
		set, model := blanks(t, label)
		score, err := Evaluate(t.Context(), model, set, Trial{Eps: 1, Steps: 0, Restarts: 1}, 1, train.Resources{}, nil)
		require.NoError(t, err)
		if score.Clean == 0 {
			wrong++
			assert.Contains(t, score.examples.attackClasses, int32(label), "noise makes some images right")
			assert.Zero(t, score.Robust)
		}
	}
	assert.Equal(t, 1, wrong)
}

func TestOverflowingModelIsNeverRight(t *testing.T) {
	set, model := blanks(t, 0)
	for i, spec := range model.Specs {
		model.Specs[i] = nn.Constant(spec.Name, 1e30, spec.Shape...)
	}
	score, err := Evaluate(t.Context(), model, set, Trial{Eps: 0.1, Steps: 1, Restarts: 1}, 1, train.Resources{}, nil)
	require.NoError(t, err)
	assert.Zero(t, score.Clean)
	assert.Zero(t, score.Robust)
}

func TestCollapseIsAFallOfTwentyPointsInOneEpoch(t *testing.T) {
	var watch collapseWatch
	for epoch, accuracy := range []float64{0, 0.9, 0.705, 0.6} {
		assert.Nil(t, watch.observe(epoch+1, accuracy))
	}
	assert.Equal(t, &collapse{5, 0.6, 0.4}, watch.observe(5, 0.4))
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
		c, err := newClassifier(engine, ops.Options{Device: on}, model.Config)
		require.NoError(t, err)
		classes, err := c.predict(t.Context(), make([]float32, 16))
		require.NoError(t, err)
		assert.Len(t, classes, 1)
	})
}
