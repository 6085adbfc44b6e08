package nn_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

func TestDropoutDrawsAnewUnlessSeededOrResumed(t *testing.T) {
	ones := slices.Repeat([]float32{1}, 64)
	layer := nn.Sequential(nn.Dropout("drop", 0.5), nn.Frozen(gain("gain", ones...)), nn.Residual(gain("zero", make([]float32, 64)...)))
	draw := func(m *nn.Model) []float32 { return floats(t, m.Forward(input(t, device.CPU(), ones...))) }
	model, engine := build(t, layer, zero.Config{})
	first := draw(model)
	assert.Subset(t, first, []float32{0, 2})
	assert.NotEqual(t, first, draw(model.In(nn.Training)))
	assert.Equal(t, ones, draw(model.In(nn.Evaluation)))
	assert.Equal(t, draw(model.Seeded(1)), draw(model.Seeded(1)))
	assert.NotEqual(t, draw(model.Seeded(1)), draw(model.Seeded(2)))

	_, err := engine.Step(t.Context())
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, engine.Save(t.Context(), dir))
	resumed, other := build(t, layer, zero.Config{})
	require.NoError(t, other.Load(t.Context(), dir))
	second := draw(model)
	assert.NotEqual(t, first, second)
	assert.Equal(t, second, draw(resumed))
}
