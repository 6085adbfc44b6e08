package offload

import (
	"container/list"
	"fmt"
	"slices"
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
	pins      int           // held or asked for
	saved     bool          // the swap file has the current contents
	moving    bool          // a move has begun and not ended; tier is still where from
	idle      *list.Element // the page's place in its tier's queue, while it may be evicted
	sightings []sighting
	soon      int // the number of the latest look ahead that came upon it
}

// A move takes one page to another tier. The zero move means: wait for one that has begun to end.
type move struct {
	page *Page
	to   tier
}

// The planner decides which page goes where. It has no lock, clock or I/O: it is told what happened, and asked
// for the next move.
type planner struct {
	memories  []occupancy
	hasDisk   bool
	histories []*history
	now       tick
	awaited   []*Page // asked for, and not yet pinned
	moving    int     // pages
	largest   int64   // of the pages that have gone to disk: 0 for as long as everything fits
	looks     int
}

// asked records that an account wants a page pinned. Then comes pinned, or gaveUp.
func (p *planner) asked(by *history, page *Page) {
	if p.now++; p.hasDisk || len(p.memories) > 1 {
		by.record(page, p.now)
	}
	p.awaited = append(p.awaited, page)
	page.pins++
	p.requeue(page)
}

// pinned records that a page that was asked for has reached the top tier.
func (p *planner) pinned(page *Page, access Access) {
	p.stopAwaiting(page)
	page.saved = page.saved && access == Read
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
	page.pins--
	p.requeue(page)
}

// next returns the next move on the way to having page in the top tier.
func (p *planner) next(page *Page) (move, error) {
	if page.moving {
		return move{}, nil
	}
	to := top
	// Room at the top comes first, as the pages that leave it may have to push this one further down.
	if page.size <= p.memories[top].free() && page.tier != nowhere {
		to = p.above(page.tier)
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
	victim, below := p.neededLast(m.to), m.to+1
	switch {
	case victim == nil && p.moving > 0:
		return move{}, nil
	case victim == nil:
		return move{}, fmt.Errorf("%w for a page of %s", ErrNoRoom, size(m.page.size))
	case victim.saved || int(below) == len(p.memories):
		below = disk
	}
	if below == disk && !p.hasDisk {
		return move{}, fmt.Errorf("%w for a page of %s, and no offload directory", ErrNoRoom, size(m.page.size))
	}
	return p.toward(move{victim, below})
}

// neededLast returns the idle page of a tier whose next use is furthest off. Those that the latest look ahead came
// upon go after all others, and of those with no forecast, the longest unused goes first.
func (p *planner) neededLast(t tier) (victim *Page) {
	latest := tick(-1)
	for page := range p.memories[t].candidates {
		due := page.nextUse(p.now)
		if p.comingSoon(page) {
			due = min(due, p.now)
		}
		if due > latest {
			victim, latest = page, due
		}
	}
	return victim
}

func (p *planner) above(t tier) tier {
	if t == disk {
		return p.host()
	}
	return t - 1
}

func (p *planner) host() tier { return tier(len(p.memories) - 1) }

// began records that m is being carried out. The page takes room at both ends until it has ended.
func (p *planner) began(m move) {
	page := m.page
	if page.moving || page.pins > 0 && page.tier == top {
		panic(fmt.Sprintf("offload: a page that is pinned or moving cannot move to tier %d", m.to))
	}
	page.moving = true
	p.requeue(page)
	p.count(m, 1)
	if m.to == disk {
		p.largest = max(p.largest, page.size)
	}
}

// ended records the outcome of m, and returns where the page now is.
func (p *planner) ended(m move, succeeded bool) tier {
	page := m.page
	p.count(m, -1)
	if succeeded && m.to < top {
		page.saved = m.to == disk
	}
	// A page that was asked for on its way out of the top tier stays.
	if succeeded && (page.tier != top || page.pins == 0) {
		if page.tier >= top {
			p.memories[page.tier].used -= page.size
		}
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
		p.memories[page.tier].setIdle(page, !page.moving && (page.pins == 0 || page.tier != top))
	}
}
