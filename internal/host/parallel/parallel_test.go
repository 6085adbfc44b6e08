package parallel

import (
	"runtime"
	"slices"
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

// useTeam has loops run on a team of three until the test ends, and returns a count of those loops.
func useTeam(t *testing.T) *int {
	loops := new(int)
	UseTeam(func(work func()) {
		*loops++
		var others sync.WaitGroup
		others.Go(work)
		others.Go(work)
		work()
		others.Wait()
	})
	t.Cleanup(func() { foreign.Store(nil) })
	return loops
}

func TestAnotherLibrarysTeamDoesEachPieceOnce(t *testing.T) {
	loops := useTeam(t)
	visits := make([]int, 100)
	For(len(visits), 7, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			visits[i]++
		}
	})
	assert.Equal(t, slices.Repeat([]int{1}, 100), visits)
	For(7, 7, func(int, int) {})
	assert.Equal(t, 1, *loops, "a single piece is not worth waking the team")
}

func TestAPanicOnAnyThreadIsRaisedOnTheCallers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	panicOnTwoThreads := func() {
		var started sync.WaitGroup
		started.Add(2)
		For(2, 1, func(int, int) {
			started.Done()
			started.Wait()
			panic("broken")
		})
	}
	assert.PanicsWithValue(t, "broken", panicOnTwoThreads, "with helpers")
	useTeam(t)
	assert.PanicsWithValue(t, "broken", panicOnTwoThreads, "with a team")
}
