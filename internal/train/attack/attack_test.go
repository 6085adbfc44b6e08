package attack

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/picture"
	"github.com/zeroshard/zeroshard/internal/testkit/imagesettest"
)

func constant(values ...float32) Gradient {
	return func(grad, _ []float32) error {
		copy(grad, values)
		return nil
	}
}

func TestStepFollowsTheSignOfFiniteGradients(t *testing.T) {
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	var p Perturbation
	require.NoError(t, p.Run(Attack{Eps: 0.5, Alpha: 0.25, Steps: 1},
		[]float32{0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5},
		constant(math.SmallestNonzeroFloat32, -math.MaxFloat32, 0, inf, -inf, nan, -nan)))
	assert.Equal(t, []float32{0.75, 0.25, 0.5, 0.5, 0.5, 0.5, 0.5}, p.Images)
}

func TestMatchesThePlainFormula(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.Float32Range(0, 1)
		a := Attack{unit.Draw(t, "eps"), unit.Draw(t, "alpha"), rapid.IntRange(0, 5).Draw(t, "steps")}
		clean := float32(rapid.Byte().Draw(t, "pixel")) / 255
		want := clean
		var p Perturbation
		require.NoError(t, p.Run(a, []float32{clean}, func(grad, images []float32) error {
			require.InDelta(t, want, images[0], 0)
			grad[0] = rapid.SampledFrom([]float32{-1, 0, 1}).Draw(t, "sign")
			want = min(max(want+a.Alpha*grad[0], clean-a.Eps, 0), clean+a.Eps, 1)
			return nil
		}))
		require.InDelta(t, want, p.Images[0], 0)
	})
}

func TestStartsWhereThePreviousBatchEnded(t *testing.T) {
	var p Perturbation
	stay := Attack{Eps: 0.25}
	require.NoError(t, p.Run(Attack{0.25, 1, 1}, []float32{0.5, 0.5, 0.5}, constant(1, -1, 1)))
	require.NoError(t, p.Run(stay, []float32{0.25}, nil))
	assert.Equal(t, []float32{0.5}, p.Images)
	require.NoError(t, p.Run(stay, []float32{0, 0.125, 0.875}, nil))
	assert.Equal(t, []float32{0.25, 0, 1}, p.Images, "a short batch between leaves the other places as they were")

	p.Zero()
	require.NoError(t, p.Run(stay, []float32{0.5, 0.5}, nil))
	assert.Equal(t, []float32{0.5, 0.5}, p.Images)
}

func TestFirstStepLeavesFromTheUnclampedStart(t *testing.T) {
	p := Perturbation{delta: []float32{-0.25, -0.125, 0.125}}
	require.NoError(t, p.Run(Attack{Eps: 0.25, Alpha: 0.3125, Steps: 1}, []float32{0, 0, 0}, func(grad, images []float32) error {
		assert.Equal(t, []float32{0, 0, 0.125}, images)
		return constant(1, 1, 1)(grad, images)
	}))
	assert.Equal(t, []float32{0.0625, 0.1875, 0.25}, p.Images)
}

func TestRandomStartBelongsToTheImage(t *testing.T) {
	const size, eps = 400, 0.25
	set := imagesettest.Grey(t, 1, size, make([]byte, 3*size), make([]byte, 3))
	start := func(indices ...int) []float32 {
		var batch imageset.Batch
		var p Perturbation
		require.NoError(t, batch.Load(set, indices, picture.View{Channels: 1, Height: 1, Width: size}, imageset.Augment{}))
		p.Randomize(&batch, eps, random.New(1, "test"))
		require.NoError(t, p.Run(Attack{Eps: eps}, batch.Images, nil))
		return p.Images
	}
	both := start(0, 2)
	assert.Equal(t, start(2), both[size:])
	assert.NotEqual(t, both[:size], both[size:])
	assert.InDeltaSlice(t, make([]float32, 2*size), both, eps)
}
