package offload

import (
	"slices"
)

// An Account is one user's share of a pool.
type Account struct {
	pool    *Pool
	need    Need
	pages   map[*Page]struct{}
	pins    map[*Page]int
	pinned  int64 // bytes of the pages in pins
	stored  int64 // bytes of its own pages that have contents
	assured bool  // its need is known to fit beside the others'
	closed  bool

	history history
}

// Open returns a new account, even if its need cannot be met: it then has only the room that the others leave. Once all
// who share the pool have opened theirs, [Pool.Check] can name the least budget for them together.
func (p *Pool) Open(need Need) *Account {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := &Account{pool: p, need: need, pages: map[*Page]struct{}{}, pins: map[*Page]int{}, closed: p.closed}
	p.accounts[a] = struct{}{}
	a.assured = a.claim(0, 0) <= a.room()
	p.planner.histories = append(p.planner.histories, &a.history)
	return a
}

// Close frees the account's pages and gives up its guarantee. Its pins stay valid until they are released,
// and a page that is being copied keeps its memory until that ends. Close waits for neither.
func (a *Account) Close() {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	a.close()
}

func (a *Account) close() {
	a.closed, a.need = true, Need{}
	for page := range a.pages {
		page.free()
	}
	if len(a.pins) == 0 {
		delete(a.pool.accounts, a)
	}
	if a.pool.failure.of == a {
		a.pool.failure = failure{}
	}
	a.history.Clear()
	a.pool.planner.histories = slices.DeleteFunc(a.pool.planner.histories, func(h *history) bool { return h == &a.history })
	a.pool.mover.freeSpareFrames()
}

// Expect says which pages the account will pin soon, in place of any that it named before, so that they can be on
// their way. It is for an order that the pool has not seen yet: one that repeats is learnt.
func (a *Account) Expect(pages ...*Page) {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	a.history.expected = slices.DeleteFunc(slices.Clone(pages), func(page *Page) bool { return page.owner.pool != a.pool })
	a.pool.lookAhead()
}

// claim returns how much of the top tier others cannot have, were so many of the account's bytes pinned and stored.
func (a *Account) claim(pinned, stored int64) int64 {
	if planner := &a.pool.planner; len(planner.memories) == 1 && !planner.hasDisk { // no page can make way
		return max(pinned, a.need.Pinned, stored, a.need.Total)
	}
	return max(pinned, a.need.Pinned)
}

// room returns how much of the top tier the other accounts leave.
func (a *Account) room() int64 {
	room := a.pool.planner.memories[top].limit
	for other := range a.pool.accounts {
		if other != a {
			room -= other.claim(other.pinned, other.stored)
		}
	}
	return room
}
