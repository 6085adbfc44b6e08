package attack

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
)

func constant(values ...float32) Gradient {
	return func(images []float32) error {
		copy(images, values)
		return nil
	}
}

// row is the ball around images of one row.
func row(norm Norm, eps float32, width int) Ball {
	return Ball{norm, eps, imageset.Shape{Channels: 1, Height: 1, Width: width}}
}

// attacked returns what an attack makes of images that have the first indices.
func (p *Perturbation) attacked(t require.TestingT, a PGD, gradient Gradient, images ...float32) []float32 {
	batch := imageset.Batch{Images: images}
	for i := range len(images) / a.Len() {
		batch.Indices = append(batch.Indices, i)
	}
	require.NoError(t, p.Run(a, &batch, random.New(1, "test"), gradient))
	return p.Images
}

func TestStepFollowsTheSignOfFiniteGradients(t *testing.T) {
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	gradient := constant(math.SmallestNonzeroFloat32, -math.MaxFloat32, 0, inf, -inf, nan, -nan)
	got := new(Perturbation).attacked(t, PGD{Ball: row(Linf, 0.5, 7), Alpha: 0.25, Steps: 1}, gradient, slices.Repeat([]float32{0.5}, 7)...)
	assert.Equal(t, []float32{0.75, 0.25, 0.5, 0.5, 0.5, 0.5, 0.5}, got)
}

func TestAEuclideanStepHasItsLengthInEachImage(t *testing.T) {
	grey, gradient := slices.Repeat([]float32{0.5}, 8), constant(3e-20, -4e-20, 0, 1e30, 0, 0, float32(math.Inf(1)), 1)
	want := []float32{0.65, 0.3, 0.5, 0.75, 0.5, 0.5, 0.5, 0.5}
	assert.InDeltaSlice(t, want, new(Perturbation).attacked(t, PGD{Ball: row(L2, 1, 2), Alpha: 0.25, Steps: 1}, gradient, grey...), 1e-7)
	assert.InDeltaSlice(t, want, new(Perturbation).attacked(t, PGD{Ball: row(L2, 0.25, 2), Alpha: 9, Steps: 3}, gradient, grey...), 1e-7)
}

func TestMatchesThePlainFormula(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.Float32Range(0, 1)
		a := PGD{Ball: row(Linf, unit.Draw(t, "eps"), 1), Alpha: unit.Draw(t, "alpha"), Steps: rapid.IntRange(0, 5).Draw(t, "steps")}
		clean := float32(rapid.Byte().Draw(t, "pixel")) / 255
		want := clean
		got := new(Perturbation).attacked(t, a, func(images []float32) error {
			require.InDelta(t, want, images[0], 0)
			images[0] = rapid.SampledFrom([]float32{-1, 0, 1}).Draw(t, "sign")
			want = min(max(want+a.Alpha*images[0], clean-a.Eps, 0), clean+a.Eps, 1)
			return nil
		}, clean)
		require.InDelta(t, want, got[0], 0)
	})
}

func TestResumesWhereThePreviousBatchEnded(t *testing.T) {
	var p Perturbation
	stay := PGD{Ball: row(Linf, 0.25, 1), Resumes: true}
	p.attacked(t, PGD{Ball: stay.Ball, Alpha: 1, Steps: 1}, constant(1, -1, 1), 0.5, 0.5, 0.5)
	assert.Equal(t, []float32{0.5}, p.attacked(t, stay, nil, 0.25))
	assert.Equal(t, []float32{0.25, 0, 1}, p.attacked(t, stay, nil, 0, 0.125, 0.875), "a short batch between leaves the other places as they were")
	assert.Equal(t, []float32{0.5, 0.5}, p.attacked(t, PGD{Ball: stay.Ball}, nil, 0.5, 0.5))
}

func TestFirstStepLeavesFromTheUnclampedStart(t *testing.T) {
	p := Perturbation{Delta: []float32{-0.25, -0.125, 0.125}}
	got := p.attacked(t, PGD{Ball: row(Linf, 0.25, 3), Alpha: 0.3125, Steps: 1, Resumes: true}, func(images []float32) error {
		assert.Equal(t, []float32{0, 0, 0.125}, images)
		return constant(1, 1, 1)(images)
	}, 0, 0, 0)
	assert.Equal(t, []float32{0.0625, 0.1875, 0.25}, got)
}

func TestNFGSMReachesThreeTimesEps(t *testing.T) {
	const size = 2000
	got := new(Perturbation).attacked(t, NFGSM(row(Linf, 0.1, size), 0.1), constant(slices.Repeat([]float32{1}, size)...), slices.Repeat([]float32{0.5}, size)...)
	assert.InDeltaSlice(t, []float32{0.4, 0.8}, []float32{slices.Min(got), slices.Max(got)}, 2e-3)
}

func TestRandomStartBelongsToTheImage(t *testing.T) {
	const size, eps = 400, 0.25
	for _, norm := range []Norm{Linf, L2} {
		start := func(indices ...int) []float32 {
			var p Perturbation
			batch := imageset.Batch{Indices: indices, Images: make([]float32, len(indices)*size)}
			require.NoError(t, p.Run(Standard(row(norm, eps, size), 0), &batch, random.New(1, "test"), nil))
			return p.Images
		}
		both := start(0, 2)
		assert.Equal(t, start(2), both[size:])
		assert.NotEqual(t, both[:size], both[size:])
		assert.LessOrEqual(t, distance(norm, both[:size], make([]float32, size)), eps)
	}
}
