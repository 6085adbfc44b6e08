package train

import (
	"context"
	"time"
)

const (
	minAutosaveInterval = 3 * time.Minute
	// Training for 25 times as long as a save takes keeps saving under 4% of the time.
	trainingPerSave = 25
	// assumedDiskRate, in bytes a second, stands in until a save has been timed.
	assumedDiskRate = 500 << 20
)

// An autosave says when a run without --save-every saves. The zero value never does. Only rank 0 has another.
type autosave struct {
	now  func() time.Time
	next time.Time
	size int64 // of a checkpoint
}

type clockKey struct{}

// WithClock returns a context under which runs time their saves by another clock than the system's.
func WithClock(parent context.Context, now func() time.Time) context.Context {
	return context.WithValue(parent, clockKey{}, now)
}

func newAutosave(ctx context.Context, size int64) autosave {
	a := autosave{now: time.Now, size: size}
	if now, ok := ctx.Value(clockKey{}).(func() time.Time); ok {
		a.now = now
	}
	a.wait(time.Duration(float64(size) / assumedDiskRate * float64(time.Second)))
	return a
}

func (a *autosave) due() bool { return a.now != nil && !a.now().Before(a.next) }

// wait starts the interval that follows a save of some duration.
func (a *autosave) wait(save time.Duration) {
	a.next = a.now().Add(max(minAutosaveInterval, trainingPerSave*save))
}

// time measures a save, which lasts until done is called. That starts the next interval, whether or not the save failed.
func (a *autosave) time() (done func()) {
	if a.now == nil {
		return func() {}
	}
	start := a.now()
	return func() { a.wait(a.now().Sub(start)) }
}

// wantsAutosave reports whether it is time to save and there is room.
func (r *rank) wantsAutosave() bool {
	if !r.autosave.due() {
		return false
	}
	err := checkRoom(r.Out, r.autosave.size+r.task.ResultBytes, "a checkpoint and the results", "")
	if err != nil {
		r.notef("Warning: the run goes on without saving: %v.", err)
		r.autosave.wait(0)
	}
	return err == nil
}
