// Package trace writes a timeline in the Trace Event format, which Perfetto and chrome://tracing open.
//
// A [Recorder] is one file, and a [Track] is one row of it. Events are written as they end, so a trace of any
// length takes the same memory. Everything is safe for concurrent use. A nil Recorder or Track does nothing and
// allocates nothing, so code records without asking whether anyone listens.
package trace

import (
	"bufio"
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
