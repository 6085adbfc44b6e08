package parallel

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCutsDoNotDependOnThreads(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, threads := range []int{1, 2, 7} {
		runtime.GOMAXPROCS(threads)
		var mu sync.Mutex
		var pieces [][2]int
		record := func(lo, hi int) {
			mu.Lock()
			defer mu.Unlock()
			pieces = append(pieces, [2]int{lo, hi})
		}
		For(0, 4, record)
		For(10, 4, record)
		assert.ElementsMatch(t, [][2]int{{0, 4}, {4, 8}, {8, 10}}, pieces)
	}
}
