//go:build !race

// The race detector's build allocates more than the real one.

package tokenizer

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALongWordTakesNoMoreThanItAsksFor(t *testing.T) {
	for _, style := range []string{"bytelevel", "qwen", "llama2"} {
		tok := load(t, "testdata", style)
		for _, unit := range []string{"a", "川", " "} {
			var asked int64
			var before, after runtime.MemStats
			text := strings.Repeat(unit, 8*window)
			runtime.ReadMemStats(&before)
			require.NoError(t, tok.EncodeStream(strings.NewReader(text),
				func(_ string, bytes int64) error { asked += bytes; return nil }, func([]int32) error { return nil }))
			runtime.ReadMemStats(&after)
			t.Log(style, unit, (after.TotalAlloc-before.TotalAlloc)/uint64(len(text)))
			assert.Less(t, int64(after.TotalAlloc-before.TotalAlloc), asked, "%s, %q", style, unit)
		}
		refuse := func(string, int64) error { return assert.AnError }
		assert.ErrorIs(t, tok.EncodeStream(strings.NewReader("a"), refuse, nil), assert.AnError)
	}
}
