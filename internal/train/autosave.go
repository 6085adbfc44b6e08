package train

import (
	"context"
	"errors"
	"fmt"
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

// time calls save, and starts the next interval whether or not it fails.
func (a *autosave) time(save func() error) error {
	if a.now == nil {
		return save()
	}
	start := a.now()
	defer func() { a.wait(a.now().Sub(start)) }()
	return save()
}

// autosaveVotes returns 1 if it is time to save and there is room, and otherwise 0.
func (r *Rank) autosaveVotes() float64 {
	run := r.run
	if !r.autosave.due() {
		return 0
	}
	if err := checkRoom(run.Settings.Out, r.autosave.size+run.work.Results, "a checkpoint and the results"); err != nil {
		run.progress.Note(fmt.Sprintf("Warning: the run goes on without saving: %v.", err))
		r.autosave.wait(0)
		return 0
	}
	return 1
}

// saveIfPossible is Checkpoint for a save that nobody asked for, whose failure must not end the run.
func (r *Rank) saveIfPossible(ctx context.Context) error {
	err := r.Checkpoint(ctx)
	if _, ok := errors.AsType[saveError](err); ok && ctx.Err() == nil {
		r.warnUnsaved(err)
		return nil
	}
	return err
}
