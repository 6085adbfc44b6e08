package train

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAutosavesAreMinutesApartAndCheap(t *testing.T) {
	for _, save := range []time.Duration{time.Second, 7 * time.Second, 5 * time.Minute} {
		var now time.Time
		a := newAutosave(WithClock(t.Context(), func() time.Time { return now }), int64(save.Seconds())*assumedDiskRate)
		for range 3 {
			var trained time.Duration
			for ; !a.due(); trained += time.Second {
				now = now.Add(time.Second)
			}
			assert.Less(t, save, trained/20)
			assert.LessOrEqual(t, trained, max(3*time.Minute, 25*save))
			done := a.time()
			now = now.Add(save)
			done()
		}
	}
	assert.False(t, new(autosave).due())
}

type notes struct {
	Progress
	lines []string
}

func (n *notes) Note(text string) { n.lines = append(n.lines, text) }

func TestNoRoomToAutosaveIsOneNoteAnInterval(t *testing.T) {
	var printed notes
	rank := rank{Run: &Run{Settings: &Settings{Out: t.TempDir()}, progress: &printed}, autosave: autosave{now: new(time.Time).UTC, size: 1 << 60}}
	assert.False(t, rank.wantsAutosave())
	assert.False(t, rank.wantsAutosave())
	require.Len(t, printed.lines, 1)
	assert.Contains(t, printed.lines[0], "free space")

	rank.autosave = autosave{now: time.Now, size: 1}
	assert.True(t, rank.wantsAutosave())
}
