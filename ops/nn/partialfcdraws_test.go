package nn_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/ops/nn"
)

func TestPartialFCSamplesEvenlyAmongEachRanksClasses(t *testing.T) {
	const draws = 144
	j, batch := newFaceJob(20, 0.4), facesOf(1, 3, 12, 3)
	j.ranks = 2
	j.run(t, func(r faceRank) {
		sample := func(draw uint64) []int {
			defer r.engine.ZeroGrad()
			r.pass(batch, draw)
			return r.sampled()
		}
		times, twins := make([]int, 20), 0
		for draw := range uint64(draws) {
			classes := sample(draw)
			require.Len(t, classes, 8)
			require.True(t, classes[3] < 10 && classes[4] >= 10, "4 of each rank's: %v", classes)
			for _, class := range classes {
				times[class]++
			}
			if slices.Contains(classes, 0) && slices.Contains(classes, 10) {
				twins++
			}
		}
		for class, n := range times {
			if class == 3 || class == 12 {
				assert.Equal(t, draws, n)
			} else {
				assert.InDelta(t, draws/3, n, 20, "class %d", class) // the deviation is 5.7
			}
		}
		assert.InDelta(t, draws/9, twins, 13, "ranks draw independently")

		first := sample(0)
		assert.Equal(t, first, sample(0))
		r.head.Seed++
		assert.NotEqual(t, first, sample(0))
		r.model = r.model.In(nn.Evaluation)
		assert.Len(t, sample(0), 20)
	})
}

func TestPartialFCCentresStartNormalByPosition(t *testing.T) {
	const n = 20000
	spec := nn.PartialFC{Name: "head", Classes: n / 4, Width: 4}.Specs(1)[0]
	values := initial(t, spec, 0, n)
	assert.Equal(t, values[777:800], initial(t, spec, 777, 23))
	var moments [5]float64
	for _, v := range values {
		for power := range moments {
			moments[power] += math.Pow(float64(v)/0.01, float64(power)) / n
		}
	}
	assert.InDeltaSlice(t, []float64{1, 0, 1}, moments[:3], 0.03)
	assert.InDeltaSlice(t, []float64{0, 3}, moments[3:], 0.2)
}
