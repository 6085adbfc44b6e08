package offload

import (
	"container/list"
	"fmt"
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
	size  int64
	tier  tier
	pins  int
	saved bool          // the swap file has the current contents
	idle  *list.Element // the page's place in its tier's queue, while it is in memory and not pinned
}

// A move takes one page to another tier.
type move struct {
	page *Page
	to   tier
}

// The planner decides which page goes where. It has no lock, clock or I/O: it is told what happened, and asked
// for the next move. A move that fails is never reported to it, and so leaves it consistent.
type planner struct {
	memories []occupancy
	hasDisk  bool
}

type occupancy struct {
	limit, used int64
	idle        list.List // of *Page, the longest unused first
}

// next returns the next move on the way to having page in the top tier.
func (p *planner) next(page *Page) (move, error) {
	to := top
	// Room at the top comes first, as the pages that leave it may have to push this one further down.
	if p.fits(top, page.size) && page.tier != nowhere {
		to = p.above(page.tier)
	}
	return p.toward(move{page, to})
}

// toward returns m, or else the first of the evictions that make room for it.
func (p *planner) toward(m move) (move, error) {
	if m.to == disk || p.fits(m.to, m.page.size) {
		return m, nil
	}
	oldest := p.memories[m.to].idle.Front()
	if oldest == nil {
		return move{}, fmt.Errorf("%w for a page of %s", ErrNoRoom, size(m.page.size))
	}
	victim, below := oldest.Value.(*Page), m.to+1
	if victim.saved || int(below) == len(p.memories) {
		below = disk
	}
	if below == disk && !p.hasDisk {
		return move{}, fmt.Errorf("%w for a page of %s, and no offload directory", ErrNoRoom, size(m.page.size))
	}
	return p.toward(move{victim, below})
}

func (p *planner) fits(t tier, size int64) bool {
	return size <= p.memories[t].limit-p.memories[t].used
}

func (p *planner) above(t tier) tier {
	if t == disk {
		return tier(len(p.memories) - 1)
	}
	return t - 1
}

// moved records that m was carried out.
func (p *planner) moved(m move) {
	page := m.page
	if page.pins > 0 {
		panic(fmt.Sprintf("offload: a pinned page cannot move to tier %d", m.to))
	}
	if page.tier >= top {
		p.memories[page.tier].used -= page.size
		p.memories[page.tier].idle.Remove(page.idle)
	}
	page.tier, page.idle = m.to, nil
	if m.to >= top {
		p.memories[m.to].used += page.size
		page.idle = p.memories[m.to].idle.PushBack(page)
	} else {
		page.saved = m.to == disk
	}
}

// pinned records a pin on a page in the top tier.
func (p *planner) pinned(page *Page, access Access) {
	if page.pins++; page.pins == 1 {
		p.memories[top].idle.Remove(page.idle)
		page.idle = nil
	}
	page.saved = page.saved && access == Read
}

func (p *planner) unpinned(page *Page) {
	if page.pins--; page.pins == 0 {
		page.idle = p.memories[top].idle.PushBack(page)
	}
}
