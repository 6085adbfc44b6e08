package clip_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
)

func TestScaler(t *testing.T) {
	for name, c := range map[string]struct {
		rule  clip.LossScale
		steps string // x is an overflow
		want  []float64
	}{
		"none":            {clip.LossScale{}, ".x", []float64{1, 1}},
		"static":          {clip.Static(8), "x.", []float64{8, 8}},
		"default":         {clip.Dynamic(), ".x", []float64{65536, 32768}},
		"growth restarts": {clip.LossScale{Initial: 8, GrowthInterval: 2}, ".x....", []float64{8, 4, 4, 8, 8, 16}},
		"factors":         {clip.LossScale{Initial: 8, GrowthInterval: 1, Growth: 3, Backoff: 0.25}, "x.", []float64{2, 6}},
		"hysteresis":      {clip.LossScale{Initial: 8, GrowthInterval: 2, Hysteresis: 2}, "x.xx..x", []float64{8, 8, 4, 2, 2, 4, 4}},
		"floor":           {clip.LossScale{Initial: 8, GrowthInterval: 9, Min: 3}, "xxx", []float64{4, 3, 3}},
		"stays a float32": {clip.LossScale{Initial: 0x1p126, GrowthInterval: 1}, "..", []float64{0x1p127, 0x1p127}},
	} {
		scaler, err := clip.NewScaler(c.rule)
		require.NoError(t, err, name)
		var got []float64
		for _, step := range c.steps {
			scaler.Update(step == 'x')
			got = append(got, scaler.Scale())
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestEveryBadFieldOfALossScaleIsNamed(t *testing.T) {
	_, err := clip.NewScaler(clip.LossScale{Initial: -1, GrowthInterval: -1, Growth: 1, Backoff: 2, Hysteresis: -1, Min: 4})
	for _, want := range []string{"Initial is -1", "GrowthInterval is -1", "Growth is 1", "Backoff is 2", "Hysteresis is -1", "Min is 4"} {
		assert.ErrorContains(t, err, want)
	}
}
