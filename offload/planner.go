package offload

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/internal/host/forecast"
)

// A tier is where a page's contents are. The memory tiers are numbered from 0, fastest first.
type tier int

const (
	top     tier = 0
	nowhere tier = -1 // the page has no contents
	disk    tier = -2
)

// A placement is all that the planner knows of a page.
type placement struct {
	size      int64
	tier      tier
	pins      int  // held or asked for
	home      tier // where those pins are
	anchor    bool // work on it is done where it lies: see prefersHost
	claimed   bool // an anchor that work in the top tier is about to pin
	saved     bool // the swap file, or its source, has the current contents
	clean     bool // it has not changed since it came up from the host to an accelerator
	moving    bool // a move has begun and not ended; tier is still where from
	idle      bool // it may be evicted, and is in its tier's queue
	uses      forecast.Item[use]
	soon      [2]int // by memory tier, the number of the latest look ahead that wanted it there
	elsewhere int    // that of the latest that found it wanted first in another tier

	before, after *Page // in that queue
}

// settled reports whether the page is where pins hold it, or have asked for it.
func (p *placement) settled() bool { return p.pins > 0 && p.tier == p.home }

// A history is the pins that one account has made. Each has its own, because its order repeats however the ranks'
// goroutines interleave.
type history struct {
	forecast.History[use]
	expected []*Page // what the account has said that it wants soon
}

// A use is one pin. Its page is nil once that is freed.
type use struct {
	page *Page
	home tier
}

// A move takes one page to another tier. The zero move means: wait for one that has begun to end.
type move struct {
	page *Page
	to   tier
}

// The planner decides which page goes where. It has no lock, clock or I/O: it is told what happened, and asked
// for the next move.
type planner struct {
	memories    []occupancy
	hasDisk     bool
	histories   []*history
	now         forecast.Tick
	awaited     []*Page // asked for, and not yet pinned
	moving      int     // pages
	largest     int64   // of the pages that have changed tier
	pinnedBelow int64   // bytes that are pinned, or asked for, below the top tier
	looks       int
}

// asked records that an account wants a page pinned in a tier, which is that of any other pins of it. Then comes
// pinned, or gaveUp.
func (p *planner) asked(by *history, page *Page, home tier) {
	if page.home = home; home != top && page.pins == 0 {
		p.pinnedBelow += page.size
	}
	page.anchor, page.claimed = home != top && page.anchor || page.claimed, false
	if p.now++; p.hasDisk || len(p.memories) > 1 {
		by.expected = slices.DeleteFunc(by.expected, func(other *Page) bool { return other == page })
		by.Record(&page.uses, use{page, home}, p.now)
	}
	p.awaited = append(p.awaited, page)
	page.pins++
	p.requeue(page)
}

// pinned records that a page that was asked for has reached its home.
func (p *planner) pinned(page *Page, access Access) {
	p.stopAwaiting(page)
	if access != Read {
		page.saved, page.clean = false, false
	}
}

func (p *planner) gaveUp(page *Page) {
	p.stopAwaiting(page)
	p.unpinned(page)
}

func (p *planner) stopAwaiting(page *Page) {
	i := slices.Index(p.awaited, page)
	p.awaited = slices.Delete(p.awaited, i, i+1)
}

func (p *planner) unpinned(page *Page) {
	if page.pins--; page.home != top && page.pins == 0 {
		p.pinnedBelow -= page.size
	}
	p.requeue(page)
}

// prefersHost reports whether pages are best pinned in host memory, below the top tier: some anchor is there, on disk
// or leaving the top, or the new ones would take room at the top that is promised. The host must keep room for a page on
// its way through.
func (p *planner) prefersHost(anchors, all []*Page, promised, passing int64) bool {
	room := p.memories[p.host()].limit - p.pinnedBelow - passing
	for _, page := range all {
		if page.pins == 0 {
			room -= page.size
		} else if page.home == top {
			return false
		}
	}
	fresh, below := int64(0), false
	for _, page := range anchors {
		if page.tier == nowhere {
			fresh += page.size
		} else if page.tier != top || page.moving {
			below = true
		}
	}
	if room < 0 {
		return false
	}
	onHost := below || fresh > max(p.memories[top].free()-promised, 0)
	for _, page := range anchors {
		page.anchor, page.claimed = true, !onHost
	}
	return onHost
}

// next returns the next move on the way to having a page that was asked for in its home.
func (p *planner) next(page *Page) (move, error) {
	if page.moving {
		return move{}, nil
	}
	to := page.home
	// Room at the top comes first, as the pages that leave it may have to push this one further down.
	if page.tier == disk && page.size <= p.memories[to].free() {
		to = p.host()
	}
	return p.toward(move{page, to})
}

// toward returns m, or else the first of the evictions that make room for it.
func (p *planner) toward(m move) (move, error) {
	if m.to == disk || m.page.size <= p.memories[m.to].free() {
		return m, nil
	}
	memory := &p.memories[m.to]
	if m.page.size <= memory.free()+memory.leaving {
		return move{}, nil
	}
	victim := p.victim(m.to)
	switch {
	case victim == nil && p.moving > 0:
		return move{}, nil
	case victim == nil:
		return move{}, fmt.Errorf("%w for a page of %s", ErrNoRoom, size(m.page.size))
	}
	below := p.below(victim, m.page.size)
	if below == disk && !p.hasDisk {
		return move{}, fmt.Errorf("%w for a page of %s, and no offload directory", ErrNoRoom, size(m.page.size))
	}
	return p.toward(move{victim, below})
}

// victim returns the idle page of a tier that is best evicted:
//   - one that will next be pinned in a slower tier, and so has no use for this one;
//   - on an accelerator, the longest unused anchor, as it leaves once where any other page would come back at every step;
//   - on an accelerator, the clean page whose next use is furthest off, as any other would have to cross both ways;
//   - the one whose next use is furthest off, or of those with no forecast the longest unused.
//
// Those that are claimed, or that the latest look ahead came upon, go after all others.
func (p *planner) victim(t tier) *Page {
	type choice struct {
		page *Page
		due  forecast.Tick
	}
	var anchor *Page
	var clean, last choice
	for page := range p.memories[t].candidates {
		due, next := page.uses.Next(p.now)
		switch {
		case next.home > t || page.pins > 0 && page.home > t:
			return page
		case page.claimed || p.comingSoon(page, t):
			due = min(due, p.now)
		case page.anchor && t != p.host():
			anchor = cmp.Or(anchor, page)
		case page.clean && due != forecast.Never && due > clean.due:
			clean = choice{page, due}
		}
		if last.page == nil || due > last.due {
			last = choice{page, due}
		}
	}
	return cmp.Or(anchor, clean.page, last.page)
}

// below returns the tier that a page is evicted to. If the disk has its contents, it goes to host memory only where that
// has room for it beside so many other bytes.
func (p *planner) below(page *Page, beside int64) tier {
	if page.tier == p.host() || page.saved && page.size+beside > p.memories[p.host()].free() {
		return disk
	}
	return p.host()
}

func (p *planner) host() tier { return tier(len(p.memories) - 1) }

// began records that m is being carried out. The page takes room at both ends until it has ended.
func (p *planner) began(m move) {
	page := m.page
	if page.moving || page.settled() {
		panic(fmt.Sprintf("offload: a page that is pinned or moving cannot move to tier %d", m.to))
	}
	page.moving = true
	p.requeue(page)
	p.count(m, 1)
	if page.tier != nowhere && m.to != nowhere {
		p.largest = max(p.largest, page.size)
	}
	if page.tier >= top && (m.to == disk || m.to > page.tier) {
		p.memories[page.tier].overflowed = true
	}
}

// ended records the outcome of m, and returns where the page now is.
func (p *planner) ended(m move, succeeded bool) tier {
	page := m.page
	p.count(m, -1)
	if succeeded && m.to < top {
		page.saved = m.to == disk
	}
	// A page that was asked for on its way out of its home stays.
	if succeeded && !page.settled() {
		if page.tier >= top {
			p.memories[page.tier].used -= page.size
		}
		page.clean = m.to == top && page.tier > top
		if page.tier = m.to; m.to >= top {
			p.memories[m.to].used += page.size
		}
	}
	page.moving = false
	p.requeue(page)
	return page.tier
}

func (p *planner) count(m move, sign int) {
	p.moving += sign
	if m.to >= top {
		p.memories[m.to].used += int64(sign) * m.page.size
	}
	if m.page.tier >= top {
		p.memories[m.page.tier].leaving += int64(sign) * m.page.size
	}
}

// requeue keeps a page in its tier's queue for just as long as it may be evicted.
func (p *planner) requeue(page *Page) {
	if page.tier >= top {
		p.memories[page.tier].setIdle(page, !page.moving && !page.settled())
	}
}
