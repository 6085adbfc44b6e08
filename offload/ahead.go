package offload

import (
	"cmp"
	"iter"
	"slices"
)

// ahead returns a move between host memory and the disk that no pin waits for yet, if one is worth making: reading
// the page that is needed soonest, or evicting the one that is needed last, to have room ready.
func (p *planner) ahead() (m move, ok bool) {
	if p.largest == 0 { // nothing has had to go to disk
		return move{}, false
	}
	host := &p.memories[p.host()]
	// Looking further would hide no more waits, and would push out pages that could have stayed for the next step.
	unpinned := host.free() + host.spare + host.leaving
	horizon := min(unpinned/2, 8*p.largest*int64(min(len(p.histories), 8)))
	// Room is kept free for scratch memory, which no forecast names, and for the pins that are waiting.
	reserve := min(unpinned/8, 2*p.largest)
	for _, page := range p.awaited {
		if page.absent() {
			reserve += page.size
		}
	}

	wanted := reserve
	for page := range p.upcoming(horizon) {
		if !page.absent() {
			continue
		}
		if wanted += page.size; page.tier == disk && wanted <= host.free() {
			return move{page, p.host()}, true
		}
	}
	if wanted <= host.free()+host.leaving {
		return move{}, false
	}
	victim := p.neededLast(p.host())
	return move{victim, disk}, victim != nil && victim.pins == 0 && !p.comingSoon(victim)
}

// absent reports whether the page has no memory, and is not on its way to any.
func (p *placement) absent() bool { return p.tier < top && !p.moving }

// comingSoon reports whether the latest walk of upcoming came upon the page.
func (p *planner) comingSoon(page *Page) bool { return p.looks > 0 && page.soon == p.looks }

// upcoming yields the pages that will be pinned next, each once and soonest first, up to a number of bytes.
// It marks them as coming soon.
func (p *planner) upcoming(horizon int64) iter.Seq[*Page] {
	return func(yield func(*Page) bool) {
		p.looks++
		for page := range p.forecast {
			if page == nil || page.freed || page.pins > 0 || p.comingSoon(page) {
				continue
			}
			if horizon -= page.size; horizon < 0 {
				return
			}
			if page.soon = p.looks; !yield(page) {
				return
			}
		}
	}
}

// forecast yields what accounts have said that they expect, and then their histories' forecasts merged.
func (p *planner) forecast(yield func(*Page) bool) {
	type cursor struct {
		in       *history
		position int
		due      tick
	}
	var queue []cursor // the latest first
	enqueue := func(h *history, position int) {
		if h.trusted() && position < h.end() {
			c := cursor{h, position, h.due(position, p.now)}
			i, _ := slices.BinarySearchFunc(queue, c, func(a, b cursor) int { return cmp.Compare(b.due, a.due) })
			queue = slices.Insert(queue, i, c)
		}
	}
	for _, h := range p.histories {
		enqueue(h, h.next)
		for _, page := range h.expected {
			if !yield(page) {
				return
			}
		}
	}
	const furthest = 512 // pins: it bounds the work where most are of the same few pages
	for i := 0; i < furthest && len(queue) > 0; i++ {
		c := queue[len(queue)-1]
		if queue = queue[:len(queue)-1]; !yield(c.in.use(c.position).page) {
			return
		}
		enqueue(c.in, c.position+1)
	}
}
