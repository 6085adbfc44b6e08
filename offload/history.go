package offload

import (
	"math"
	"slices"
)

// A history is the pins that one account has made, and from them a forecast of those that it will make: that what
// followed the same pins last time will follow again. So it learns a training step of any shape, and need not be told
// where one ends. Each account has its own, because its order repeats however the ranks' goroutines interleave.
type history struct {
	uses  []use
	first int // the position of uses[0]: older ones have been forgotten
	pages int // that are in uses

	// The uses from position next on are forecast to happen again, each lag ticks after it did.
	next   int
	lag    tick
	streak int // how many of the latest pins agree with those before next

	expected []*Page // what the account has said that it wants soon
}

// A tick counts the pins of all accounts, and is the time in which their forecasts are compared.
type tick int64

const never tick = math.MaxInt64

type use struct {
	page *Page // nil once it is freed: such a use stands for that of any new page, as of scratch memory
	at   tick
	home tier
}

// A sighting lists the positions of one page in one history, in order.
type sighting struct {
	in        *history
	positions []int
}

func (h *history) end() int                { return h.first + len(h.uses) }
func (h *history) use(position int) *use   { return &h.uses[position-h.first] }
func (h *history) sighting(page *Page) int { return slices.IndexFunc(page.sightings, h.owns) }
func (h *history) owns(s sighting) bool    { return s.in == h }

// record adds a pin, and moves the forecast along.
func (h *history) record(page *Page, now tick) {
	h.expected = slices.DeleteFunc(h.expected, func(other *Page) bool { return other == page })
	i := h.sighting(page)
	if i < 0 {
		i, page.sightings = len(page.sightings), append(page.sightings, sighting{in: h})
		h.pages++
	}
	earlier := page.sightings[i].positions
	switch {
	case h.next < h.end() && (h.use(h.next).page == page || h.use(h.next).page == nil && len(earlier) == 0):
		h.follow(h.next, h.streak, now)
	case len(earlier) > 0:
		position, streak := h.likest(earlier)
		h.follow(position, streak, now)
	case h.next == h.end(): // nothing has repeated yet
		h.next++
	}
	page.sightings[i].positions = append(page.sightings[i].positions, h.end())
	h.uses = append(h.uses, use{page, now, page.home})

	// Room for a step of many passes, in memory that is small beside the pages'.
	if len(h.uses) > 4096+32*h.pages {
		h.forgetOldest(len(h.uses) / 2)
	}
}

func (h *history) follow(position, streak int, now tick) {
	h.next, h.streak, h.lag = position+1, streak+1, now-h.use(position).at
}

// trusted reports whether the forecast has been right for long enough to move pages on its word.
func (h *history) trusted() bool { return h.streak >= 8 }

// likest returns the position that the most of the latest pins also led up to, and how many did.
// Of equals it takes the latest.
func (h *history) likest(positions []int) (best, longest int) {
	const candidates, context = 64, 32
	for _, position := range positions[max(len(positions)-candidates, 0):] {
		n := 0
		for n < context && position-n > h.first && h.use(position-n-1).page == h.use(h.end()-n-1).page {
			n++
		}
		if n >= longest {
			best, longest = position, n
		}
	}
	return best, longest
}

// due returns when the use at a position is forecast to happen again. An account that is late stays late.
func (h *history) due(position int, now tick) tick {
	return h.use(position).at + max(h.lag, now-h.use(h.next).at)
}

func (h *history) forgetOldest(n int) {
	for _, old := range h.uses[:n] {
		if page := old.page; page != nil {
			i := h.sighting(page)
			if page.sightings[i].positions = page.sightings[i].positions[1:]; len(page.sightings[i].positions) == 0 {
				page.sightings = slices.Delete(page.sightings, i, i+1)
				h.pages--
			}
		}
	}
	h.uses = slices.Delete(h.uses, 0, n)
	if h.first += n; h.next < h.first {
		h.next = h.end()
	}
}

// nextUse returns when any account is forecast to pin the page, and where.
func (p *placement) nextUse(now tick) (soonest tick, home tier) {
	soonest = never
	for _, s := range p.sightings {
		if i, _ := slices.BinarySearch(s.positions, s.in.next); i < len(s.positions) {
			if due := s.in.due(s.positions[i], now); due < soonest {
				soonest, home = due, s.in.use(s.positions[i]).home
			}
		}
	}
	return soonest, home
}

// leaveHistories takes a freed page out of every forecast.
func (p *placement) leaveHistories() {
	for _, s := range p.sightings {
		for _, position := range s.positions {
			s.in.use(position).page = nil
		}
		s.in.pages--
	}
	p.sightings = nil
}
