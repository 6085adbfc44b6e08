package zero

import "github.com/zeroshard/zeroshard/internal/checkpoint"

// KeepCheckpointsIn makes the engine save to and load from another file system than the real one.
func (e *Engine) KeepCheckpointsIn(files checkpoint.FS) { e.files = files }

// InFlight reports which exchanges are going on behind the caller.
func (e *Engine) InFlight() (gather, reduction bool) {
	e.group.Lock()
	defer e.group.Unlock()
	return e.gathering.wait != nil, e.reducing.wait != nil
}
