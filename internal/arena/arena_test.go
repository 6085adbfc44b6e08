package arena_test

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/internal/arena"
)

// firstFit works out from the live blocks alone where the next belongs.
func firstFit(live []arena.Block, size int64) (lo int64) {
	for _, b := range slices.SortedFunc(slices.Values(live), func(a, b arena.Block) int { return cmp.Compare(a.Lo, b.Lo) }) {
		if b.Lo-lo >= size {
			break
		}
		lo = b.Hi
	}
	return lo
}

func TestABlockGoesInTheFirstGapBetweenLiveBlocks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var a arena.Arena
		var live []arena.Block
		var peak int64
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				size := rapid.Int64Range(1, 8*arena.Align).Draw(t, "size")
				b := a.Take(size)
				require.Equal(t, firstFit(live, size), b.Lo)
				require.Zero(t, b.Lo%arena.Align)
				require.True(t, size <= b.Len() && b.Len() < size+arena.Align)
				live, peak = append(live, b), max(peak, b.Hi)
				require.Equal(t, peak, a.Peak())
			},
			"free": func(t *rapid.T) {
				if len(live) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(live)-1).Draw(t, "block")
				a.Free(live[i])
				live = slices.Delete(live, i, i+1)
			},
		})
	})
}
