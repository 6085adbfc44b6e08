package trace

import (
	"context"
	"fmt"
	"time"
)

// The categories of events.
const (
	Compute  = "compute"  // a kernel
	Transfer = "transfer" // bytes on their way between tiers or ranks
	Wait     = "wait"     // time in which work could not go on
)

// A Track is one row of a trace. Viewers expect its events to nest or follow each other, so work that overlaps
// belongs on separate tracks.
type Track struct {
	recorder *Recorder
	id       int
}

// Record adds an event, with the number of bytes that it moved if that is not 0.
func (t *Track) Record(category, name string, start, end time.Time, bytes int64) {
	if t == nil {
		return
	}
	r, args := t.recorder, ""
	if bytes != 0 {
		args = fmt.Sprintf(`,"args":{"bytes":%d}`, bytes)
	}
	from := max(start.Sub(r.origin), 0) // viewers drop what starts before 0
	to := max(end.Sub(r.origin), from)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.write(`{"ph":"X","pid":1,"tid":%d,"cat":%s,"name":%s,"ts":%.3f,"dur":%.3f%s}`,
		t.id, quote(category), quote(name), microseconds(from), microseconds(to-from), args)
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// A Span is an event that has begun.
type Span struct {
	track          *Track
	category, name string
	start          time.Time
}

// Begin starts an event, which is recorded at its End.
func (t *Track) Begin(category, name string) Span {
	if t == nil {
		return Span{}
	}
	return Span{t, category, name, time.Now()}
}

// End records the event.
func (s Span) End() {
	if s.track != nil {
		s.track.Record(s.category, s.name, s.start, time.Now(), 0)
	}
}

type trackKey struct{}

// With returns a context whose work is recorded on track.
func With(ctx context.Context, track *Track) context.Context {
	if track == From(ctx) {
		return ctx
	}
	return context.WithValue(ctx, trackKey{}, track)
}

// From returns the context's track, or nil.
func From(ctx context.Context) *Track {
	track, _ := ctx.Value(trackKey{}).(*Track)
	return track
}
