package offload

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each line of a script in testdata is an event, and after an arrow the moves that the planner must answer with.
// A page's size is the length of its name. Moves made ahead of need come only when a script asks for them.
func TestPlannerScripts(t *testing.T) {
	scripts, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, scripts)
	for _, script := range scripts {
		text, err := os.ReadFile(script)
		require.NoError(t, err)
		s := stage{pages: map[string]*Page{}, names: map[*Page]string{}}
		s.histories = []*history{{}}
		for n, line := range strings.Split(string(text), "\n") {
			event, want, _ := strings.Cut(line, "->")
			if words := strings.Fields(event); len(words) > 0 && words[0] != "#" {
				assert.Equal(t, strings.TrimSpace(want), strings.Join(s.play(t, words[0], words[1:]), ", "), "%s:%d", script, n+1)
			}
		}
	}
}

type stage struct {
	planner
	tiers []string
	pages map[string]*Page
	names map[*Page]string
	sent  []move // begun, and not ended
}

func (s *stage) play(t *testing.T, event string, args []string) (moves []string) {
	switch event {
	case "memory":
		limit, err := strconv.ParseInt(args[1], 10, 64)
		require.NoError(t, err)
		s.tiers, s.memories = append(s.tiers, args[0]), append(s.memories, occupancy{limit: limit})
	case "disk":
		s.hasDisk = true
	case "read":
		return s.pin(Read, top, s.page(args[0]))
	case "write":
		return s.pin(Write, top, s.page(args[0]))
	case "update": // works on pages where the first is best worked on, and releases them
		var pages []*Page
		for _, name := range args {
			pages = append(pages, s.page(name))
		}
		home := top
		if s.prefersHost(pages[:1], pages, 1, 1) {
			home = s.host()
		}
		moves = append(s.pin(Write, home, pages...), "on "+s.tiers[home])
		s.play(t, "release", args)
	case "send": // begins to move a page to the host, where it arrives just before the next pin
		m := move{s.page(args[0]), s.host()}
		s.began(m)
		s.sent = append(s.sent, m)
	case "release":
		for _, name := range args {
			s.unpinned(s.page(name))
		}
	case "use": // reads pages one after another
		for _, name := range args {
			moves = append(moves, s.pin(Read, top, s.page(name))...)
			s.unpinned(s.page(name))
		}
	case "expect":
		s.histories[0].expected = []*Page{s.page(args[0])}
	case "ahead":
		for m, ok := s.ahead(); ok; m, ok = s.ahead() {
			moves = append(moves, s.carryOut(m))
		}
	case "discard":
		s.carryOut(move{s.page(args[0]), nowhere})
	default:
		t.Fatalf("unknown event %q", event)
	}
	return moves
}

func (s *stage) page(name string) *Page {
	if s.pages[name] == nil {
		s.pages[name] = &Page{placement: placement{size: int64(len(name)), tier: nowhere}}
		s.names[s.pages[name]] = name
	}
	return s.pages[name]
}

func (s *stage) pin(access Access, home tier, pages ...*Page) (moves []string) {
	for _, m := range s.sent {
		s.ended(m, true)
	}
	s.sent = nil
	for _, page := range pages {
		s.asked(s.histories[0], page, home)
	}
	for _, page := range pages {
		for page.tier != home {
			m, err := s.next(page)
			if err != nil {
				s.gaveUp(page)
				return append(moves, "no room")
			}
			moves = append(moves, s.carryOut(m))
		}
		s.pinned(page, access)
	}
	return moves
}

func (s *stage) carryOut(m move) string {
	defer s.ended(m, true)
	s.began(m)
	switch name := s.names[m.page]; {
	case m.to == nowhere:
		return "discard " + name
	case m.page.tier == nowhere:
		return "make " + name
	case m.to == disk && m.page.saved:
		return "drop " + name
	case m.to == disk:
		return name + " to disk"
	default:
		return fmt.Sprint(name, " to ", s.tiers[m.to])
	}
}
