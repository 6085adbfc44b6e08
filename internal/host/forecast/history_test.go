package forecast

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A walker pins pages named by letters, and scratch pages for dots.
type walker struct {
	History[rune]
	pages map[rune]*Item[rune]
	now   Tick
}

// walk returns how many of the pins were not the one that was forecast.
func (w *walker) walk(order string) (surprises int) {
	for _, name := range order {
		if w.pages[name] == nil && name != '.' {
			w.pages[name] = new(Item[rune])
		}
		page := w.pages[name]
		if w.next == w.end() || w.at(w.next).item != page {
			surprises++
		}
		w.now++
		if page != nil {
			w.Record(page, name, w.now)
			continue
		}
		scratch := new(Item[rune])
		w.Record(scratch, name, w.now)
		scratch.Forget()
	}
	return surprises
}

func TestAnyStepIsLearnt(t *testing.T) {
	const forward, backward, update = "aabccd.e", "eded.cbcbaa", "AaBbCcDdEe"
	for name, step := range map[string]string{
		"plain":       forward + backward + update,
		"fgsm":        strings.Repeat(forward+backward, 2) + update,
		"accumulated": strings.Repeat(forward+backward, 20) + update,
	} {
		w := walker{pages: map[rune]*Item[rune]{}}
		w.walk(step + step)
		assert.Zero(t, w.walk(strings.Repeat(step, 200)), name)
		assert.LessOrEqual(t, w.Len(), 4096+32*len(w.pages), "%s: old pins are forgotten", name)

		w.walk(forward + forward + forward)
		assert.Zero(t, w.walk(strings.Repeat(forward, 10)), "%s: an evaluation is learnt too", name)
		w.walk(step + step + step)
		assert.Zero(t, w.walk(step), "%s: and the step again after it", name)
	}
}

func TestOnlyAForecastThatHasBeenRightIsGiven(t *testing.T) {
	w := &walker{pages: map[rune]*Item[rune]{}}
	upcoming := func(streak int) string {
		return string(slices.Collect(Upcoming(slices.Values([]*History[rune]{&w.History}), streak, 3, w.now)))
	}
	w.walk("abcdefab")
	assert.Equal(t, "cde", upcoming(2))
	assert.Empty(t, upcoming(3))
}
