package offload

import (
	"iter"

	"github.com/zeroshard/zeroshard/internal/host/forecast"
)

// ahead returns a move that no pin waits for yet, if one is worth making.
func (p *planner) ahead() (m move, ok bool) {
	if !p.memories[top].overflowed && !p.memories[p.host()].overflowed { // everything has fitted so far
		return move{}, false
	}
	if page := p.memories[top].idle.last; page != nil && p.finishedAtTop(page) && page.size <= p.memories[p.host()].free() {
		return move{page, p.host()}, true
	}
	for t := top; t <= p.host() && !ok; t++ {
		m, ok = p.prepare(t)
	}
	return m, ok
}

// finishedAtTop reports whether an accelerator has written an idle page, such as a gradient, that the host will use next.
// That goes down at once, and so crosses while the work goes on.
func (p *planner) finishedAtTop(page *Page) bool {
	if p.host() == top || page.pins > 0 || page.clean || page.claimed {
		return false
	}
	_, next := page.uses.Next(p.now)
	return next.home > top
}

// prepare returns a move that readies a memory tier for the pins to come: bringing in the page that is needed soonest,
// or evicting one, to have room ready.
func (p *planner) prepare(t tier) (m move, ok bool) {
	memory := &p.memories[t]
	// Looking further would hide no more waits, and would push out pages that could have stayed for the next step.
	unpinned := memory.free() + memory.spare + memory.leaving
	horizon := min(unpinned/2, 8*p.largest*int64(min(len(p.histories), 8)))
	// Room is kept free for scratch memory, which no forecast names, and for the pins that are waiting.
	reserve := min(unpinned/8, 2*p.largest)
	for _, page := range p.awaited {
		if page.passes(t, page.home) && page.absent(t) {
			reserve += page.size
		}
	}

	wanted := reserve
	for page := range p.upcoming(t, horizon) {
		if !page.absent(t) {
			continue
		}
		adjacent := page.tier != nowhere && (t == p.host() || page.tier == p.host())
		if wanted += page.size; adjacent && wanted <= memory.free() {
			return move{page, t}, true
		}
	}
	if wanted <= memory.free()+memory.leaving || !memory.overflowed {
		return move{}, false
	}
	victim := p.victim(t)
	if victim == nil || victim.pins > 0 || victim.claimed || p.comingSoon(victim, t) {
		return move{}, false
	}
	to := p.below(victim, 0)
	return move{victim, to}, to == disk || victim.size <= p.memories[to].free()
}

// passes reports whether the page takes room in a tier, from now until it is pinned in home.
func (p *placement) passes(t, home tier) bool {
	return t == home || t > home && (p.tier == t || p.tier == disk)
}

// absent reports whether the page is not in a tier, nor on its way anywhere.
func (p *placement) absent(t tier) bool { return p.tier != t && !p.moving }

// comingSoon reports whether the latest walk of upcoming for a tier yielded the page.
func (p *planner) comingSoon(page *Page, t tier) bool {
	return page.soon[t] > 0 && page.soon[t] == p.memories[t].look
}

// upcoming yields the pages whose next pins will take room in a tier, each once and soonest first, up to a number of
// bytes. It marks them as coming soon.
func (p *planner) upcoming(t tier, horizon int64) iter.Seq[*Page] {
	return func(yield func(*Page) bool) {
		p.looks++
		p.memories[t].look = p.looks
		for page, home := range p.coming(t) {
			if page == nil || page.freed || page.pins > 0 || p.comingSoon(page, t) {
				continue
			}
			if page.anchor && page.tier != top { // it has left the device since, and the work will follow it
				home = p.host()
			}
			if !page.passes(t, home) {
				page.elsewhere = p.looks
				continue
			}
			if horizon -= page.size; horizon < 0 {
				return
			}
			if page.elsewhere == p.looks { // it will take this room, but must not be brought yet
				continue
			}
			if page.soon[t] = p.looks; !yield(page) {
				return
			}
		}
	}
}

// coming yields the pins to come, each as a page and its home: what accounts have said that they expect, and then
// what their histories forecast. An account does not say where it will pin, so its word counts only in host memory.
func (p *planner) coming(t tier) iter.Seq2[*Page, tier] {
	return func(yield func(*Page, tier) bool) {
		for _, h := range p.histories {
			for _, page := range h.expected {
				if t == p.host() && (page.tier == t || page.tier < top) && !yield(page, t) {
					return
				}
			}
		}
		const (
			streak   = 8   // pins that a forecast must have got right before pages move on its word
			furthest = 512 // pins: it bounds the work where most are of the same few pages
		)
		for u := range forecast.Upcoming(p.eachHistory, streak, furthest, p.now) {
			if !yield(u.page, u.home) {
				return
			}
		}
	}
}

func (p *planner) eachHistory(yield func(*forecast.History[use]) bool) {
	for _, h := range p.histories {
		if !yield(&h.History) {
			return
		}
	}
}
