package nn

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// firstFit works out from the live blocks alone where the next belongs.
func firstFit(live []extent, size int64) (lo int64) {
	for _, b := range slices.SortedFunc(slices.Values(live), func(a, b extent) int { return cmp.Compare(a.Lo, b.Lo) }) {
		if b.Lo-lo >= size {
			break
		}
		lo = b.Hi
	}
	return lo
}

func TestABlockGoesInTheFirstGapBetweenLiveBlocks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var a arena
		var live []extent
		var peak int64
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				size := rapid.Int64Range(1, 8*alignment).Draw(t, "size")
				b := a.take(size)
				require.Equal(t, firstFit(live, size), b.Lo)
				require.Zero(t, b.Lo%alignment)
				require.True(t, size <= b.Len() && b.Len() < size+alignment)
				live, peak = append(live, b), max(peak, b.Hi)
				require.Equal(t, peak, a.peak)
			},
			"free": func(t *rapid.T) {
				if len(live) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(live)-1).Draw(t, "block")
				a.free(live[i])
				live = slices.Delete(live, i, i+1)
			},
		})
	})
}
