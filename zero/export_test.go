package zero

import (
	"testing"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

// KeepCheckpointsIn makes the engine save to and load from another file system than the real one.
func (e *Engine) KeepCheckpointsIn(files checkpoint.FS) { e.files = files }

// Break makes the engine fail, as an error of its disk would.
func (e *Engine) Break(cause error) { _ = locked(e, func() error { return e.peers.FailIf(cause) }) }

// InFlight reports which exchanges are going on behind the caller.
func (e *Engine) InFlight() (gather, reduction bool) {
	e.peers.Lock()
	defer e.peers.Unlock()
	return e.gatherer.Prefetching(), e.reducer.Reducing()
}

// SetMemoryCapacity makes the machine seem to have so many bytes, for one test that is not parallel.
func SetMemoryCapacity(t *testing.T, bytes int64) {
	before := memoryCapacity
	memoryCapacity = func() (int64, error) { return bytes, nil }
	t.Cleanup(func() { memoryCapacity = before })
}
