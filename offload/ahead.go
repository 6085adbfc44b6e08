package offload

import "iter"

// ahead returns a move between host memory and the disk that no pin waits for yet, if one is worth making: reading
// the page that is needed soonest, or evicting the one that is needed last, to have room ready.
func (p *planner) ahead() (m move, ok bool) {
	if p.largest == 0 {
		return move{}, false
	}
	host := &p.memories[p.host()]
	// Looking further would hide no more waits, and would push out pages that could have stayed for the next step.
	unpinned := host.free() + host.spare + host.leaving
	horizon := min(unpinned/2, 8*p.largest*int64(len(p.histories)))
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

func (p *planner) comingSoon(page *Page) bool { return p.looks > 0 && page.soon == p.looks }

// upcoming yields the pages that will be pinned next, each once and soonest first, up to a number of bytes.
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
	positions := make([]int, len(p.histories))
	for i, h := range p.histories {
		positions[i] = h.next
		for _, page := range h.expected {
			if !yield(page) {
				return
			}
		}
	}
	const furthest = 1024 // pins: it bounds the work where most are of the same few pages
	for range furthest {
		first, soonest := -1, never
		for i, h := range p.histories {
			if h.trusted() && positions[i] < h.end() {
				if due := h.due(positions[i], p.now); due < soonest {
					first, soonest = i, due
				}
			}
		}
		if first < 0 || !yield(p.histories[first].use(positions[first]).page) {
			return
		}
		positions[first]++
	}
}
