package lmsizing

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
)

func TestCutKeepsEverySampleAndTheLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lengths := rapid.SliceOfN(rapid.IntRange(1, 150), 0, 12).Draw(t, "lengths")
		samples := make([]int, len(lengths))
		for i := range samples {
			samples[i] = i
		}
		passes := Passes{Tokens: 100}.Cut(samples, lengths)
		assert.ElementsMatch(t, samples, slices.Concat(passes...))
		for _, pass := range passes {
			tokens := 0
			for _, sample := range pass {
				tokens += lengths[sample]
			}
			assert.True(t, len(pass) == 1 || tokens > 0 && tokens <= 100, "%v", pass)
		}
	})
}

func TestCutMakesPassesOfAboutEqualSize(t *testing.T) {
	passes := Passes{Tokens: 100}.Cut([]int{0, 1, 2, 3, 4}, []int{10, 50, 900, 40, 20})
	assert.Equal(t, [][]int{{2}, {1, 0}, {3, 4}}, passes)
}

func TestABatchOfWindowsIsOnePassInItsOwnOrder(t *testing.T) {
	p := PassesFor(corpus.Stats{Kind: corpus.Documents, Tokens: 1 << 20, Longest: 512}, 2048, 3)
	assert.Equal(t, [][]int{{7, 2, 5}}, p.Cut([]int{7, 2, 5}, []int{512, 512, 512}))
}

func TestOneLongExampleRecomputesBeforeTheRestDo(t *testing.T) {
	p := PassesFor(corpus.Stats{Kind: corpus.Conversations, Tokens: 20_000, Longest: 8192}, 100, 8)
	require.Equal(t, Passes{Batch: 8, Tokens: 1024, Longest: 8192, PerBatch: 2, Examples: true}, p)
	assert.Equal(t, [][2]int{{0, 0}, {0, 1}, {0, 2}, {0, 3}, {0, 4}, {1, 4}, {2, 4}, {3, 4}, {4, 4}}, p.levels())
	assert.Equal(t, 0, p.Recompute(2, 1024))
	assert.Equal(t, 2, p.Recompute(2, 1025))
}
