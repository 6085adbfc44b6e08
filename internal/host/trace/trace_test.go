package trace_test

import (
	"bytes"
	"encoding/json"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/host/trace"
)

type event struct {
	Ph, Cat, Name string
	Tid           int
	Ts, Dur       float64
	Args          struct {
		Name  string
		Bytes int64
	}
}

// events closes a trace, and returns what follows the name of its process.
func events(t *testing.T, r *trace.Recorder, file *bytes.Buffer) []event {
	t.Helper()
	require.NoError(t, r.Close())
	var parsed struct{ TraceEvents []event }
	require.NoError(t, json.Unmarshal(file.Bytes(), &parsed))
	return parsed.TraceEvents[1:]
}

func TestEventsLieOnNamedTracks(t *testing.T) {
	const awkward = "a \"disk\"\\\n\x00é"
	var file bytes.Buffer
	r := trace.New(&file)
	rank, disk, now := r.Track("rank 0"), r.Track(awkward), time.Now()
	assert.Same(t, rank, r.Track("rank 0"))
	disk.Record(trace.Transfer, awkward, now, now.Add(1500*time.Nanosecond), 4096)
	disk.Record(trace.Wait, "backwards", now.Add(-time.Hour), now.Add(-2*time.Hour), 0)
	trace.From(trace.With(t.Context(), rank)).Begin(trace.Compute, "linear").End()

	got := events(t, r, &file)
	require.Len(t, got, 5)
	assert.Equal(t, []string{"rank 0", awkward}, []string{got[0].Args.Name, got[1].Args.Name})
	assert.NotEqual(t, got[0].Tid, got[1].Tid)
	want := event{Ph: "X", Cat: "transfer", Name: awkward, Tid: got[1].Tid, Ts: got[2].Ts, Dur: 1.5}
	want.Args.Bytes = 4096
	assert.Equal(t, want, got[2])
	assert.Equal(t, event{Ph: "X", Cat: "wait", Name: "backwards", Tid: got[1].Tid}, got[3])
	assert.Equal(t, event{Ph: "X", Cat: "compute", Name: "linear", Tid: got[0].Tid, Ts: got[4].Ts, Dur: got[4].Dur}, got[4])

	rank.Begin(trace.Compute, "late").End()
	assert.Equal(t, got, events(t, r, &file), "a closed trace stays as it is")
}

func TestEventsFromManyGoroutinesAreStreamed(t *testing.T) {
	const writers, each = 4, 1000
	var file bytes.Buffer
	r := trace.New(&file)
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for range each {
				r.Track("shared").Begin(trace.Compute, "add").End()
			}
		})
	}
	running.Wait()
	assert.Positive(t, file.Len(), "events are written before Close")
	assert.Len(t, events(t, r, &file), 1+writers*each)
}

func TestCloseReportsAFailedWrite(t *testing.T) {
	reader, writer := io.Pipe()
	require.NoError(t, reader.Close())
	r := trace.New(writer)
	for range 2000 {
		r.Track("rank 0").Begin(trace.Compute, "add").End()
	}
	assert.ErrorIs(t, r.Close(), io.ErrClosedPipe)
}

func TestWithNoRecorderNothingIsAllocated(t *testing.T) {
	var r *trace.Recorder
	ctx := t.Context()
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		track := trace.From(trace.With(ctx, r.Track("rank 0")))
		track.Begin(trace.Compute, "add").End()
		track.Record(trace.Transfer, "read", time.Time{}, time.Time{}, 1<<20)
	}))
	assert.NoError(t, r.Close())
}
