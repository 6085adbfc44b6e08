// Package trace writes a timeline in the Trace Event format, which Perfetto and chrome://tracing open.
//
// A [Recorder] is one file, and a [Track] is one row of it. Events are written as they end, so a trace of any
// length takes the same memory. Everything is safe for concurrent use. A nil Recorder or Track does nothing and
// allocates nothing, so code records without asking whether anyone listens.
package trace

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// A Recorder writes the events of its tracks.
type Recorder struct {
	origin time.Time

	mu     sync.Mutex
	out    *bufio.Writer // keeps its first error, and writes nothing after that
	tracks map[string]*Track
	closed bool
}

// New starts a trace whose times count from now. The caller must Close it, and then w.
func New(w io.Writer) *Recorder {
	r := &Recorder{origin: time.Now(), out: bufio.NewWriterSize(w, 64<<10), tracks: map[string]*Track{}}
	fmt.Fprint(r.out, opening)
	return r
}

// Track returns the row of the given name, making it if need be.
func (r *Recorder) Track(name string) *Track {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	track := r.tracks[name]
	if track == nil {
		track = &Track{r, len(r.tracks) + 1}
		r.tracks[name] = track
		r.write(`{"ph":"M","pid":1,"tid":%d,"name":"thread_name","args":{"name":%s}}`, track.id, quote(name))
	}
	return track
}

// Close completes the trace and returns the first error in writing it. Later events are dropped.
func (r *Recorder) Close() error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.closed = true
		fmt.Fprint(r.out, "\n]}\n")
	}
	return r.out.Flush()
}

// write adds an event. The caller holds the lock.
func (r *Recorder) write(format string, args ...any) {
	if !r.closed {
		fmt.Fprint(r.out, ",\n")
		fmt.Fprintf(r.out, format, args...)
	}
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // any string can be encoded
	return quoted
}

const opening = `{"traceEvents":[` + "\n" + `{"ph":"M","pid":1,"name":"process_name","args":{"name":"zeroshard"}}`

// IsTrace reports whether a Recorder wrote the file at path.
func IsTrace(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(opening))))
	return string(start) == opening
}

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
