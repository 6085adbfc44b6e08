package train

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/offload"
)

// A timeline is the file that --trace names. Without that flag it has no recorder, and records nothing.
type timeline struct {
	file     *os.File
	recorder *trace.Recorder

	mu   sync.Mutex
	busy map[offload.EventKind][]time.Time // until when, for each row of each kind of event
}

// tracePath returns the file of the process with a rank: for rank 2, trace.rank2.json beside trace.json. Only rank 0
// writes to a pipe or a device.
func tracePath(path string, rank int) string {
	if rank == 0 || path == "" {
		return path
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return ""
	}
	suffix := filepath.Ext(path)
	return fmt.Sprintf("%s.rank%d%s", strings.TrimSuffix(path, suffix), rank, suffix)
}

func (t *timeline) open(path string) (err error) {
	if path == "" {
		return nil
	}
	if earlier, err := os.Stat(path); err == nil && earlier.Size() > 0 && earlier.Mode().IsRegular() && !trace.IsTrace(path) {
		return fmt.Errorf("%s exists and is not a trace; give --trace another file", path)
	}
	if t.file, err = os.Create(path); err != nil {
		return fmt.Errorf("cannot write the trace (%w); give --trace a file in a writable folder", err)
	}
	t.recorder, t.busy = trace.New(t.file), map[offload.EventKind][]time.Time{}
	return nil
}

func (t *timeline) rank(rank int) *trace.Track { return t.recorder.Track(fmt.Sprint("rank ", rank)) }

func (t *timeline) observer() func(offload.Event) {
	if t.recorder == nil {
		return nil
	}
	return func(e offload.Event) {
		category := trace.Transfer
		if e.Kind == offload.Wait {
			category = trace.Wait
		}
		t.recorder.Track(fmt.Sprint("pool ", e.Kind, " ", t.freeRow(e))).Record(category, string(e.Kind), e.Start, e.End, e.Bytes)
	}
}

// freeRow finds an event a row on which it overlaps no other, as viewers require.
func (t *timeline) freeRow(e offload.Event) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	rows := t.busy[e.Kind]
	row := slices.IndexFunc(rows, e.Start.After)
	if row < 0 {
		row, rows = len(rows), append(rows, time.Time{})
	}
	rows[row], t.busy[e.Kind] = e.End, rows
	return row
}

func (t *timeline) close() error {
	if t.file == nil {
		return nil
	}
	if err := cmp.Or(t.recorder.Close(), t.file.Close()); err != nil {
		return fmt.Errorf("writing the trace: %w", err)
	}
	return nil
}
