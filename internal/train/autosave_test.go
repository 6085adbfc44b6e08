package train

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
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
			require.NoError(t, a.time(func() error {
				now = now.Add(save)
				return nil
			}))
		}
	}
	assert.False(t, new(autosave).due())
}

type notes []string

func (*notes) Start(Plan, sizing.Sizes) {}
func (*notes) Step(rundir.Step)         {}
func (*notes) Epoch(Epoch)              {}
func (*notes) Trained(string)           {}
func (n *notes) Note(text string)       { *n = append(*n, text) }

func TestNoRoomToAutosaveIsOneNoteAnInterval(t *testing.T) {
	var printed notes
	rank := Rank{run: &Run{Settings: Settings{Out: t.TempDir()}, progress: &printed}, autosave: autosave{now: new(time.Time).UTC, size: 1 << 60}}
	assert.Zero(t, rank.autosaveVotes()+rank.autosaveVotes())
	require.Len(t, printed, 1)
	assert.Contains(t, printed[0], "free space")

	rank.autosave = autosave{now: time.Now, size: 1}
	assert.Positive(t, rank.autosaveVotes())
}
