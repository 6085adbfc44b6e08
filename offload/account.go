package offload

import (
	"fmt"

	"github.com/zeroshard/zeroshard/device"
)

// An Account is one user's share of a pool.
type Account struct {
	pool   *Pool
	need   Need
	pages  map[*Page]struct{}
	pins   map[*Page]int
	pinned int64 // bytes of the pages in pins
	stored int64 // bytes of its own pages that have contents
	closed bool
}

// Open returns a new account. It does not ask whether the need can be met: once all who share the pool have
// opened theirs, [Pool.Check] can name the least budget for them together.
func (p *Pool) Open(need Need) *Account {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := &Account{pool: p, need: need, pages: map[*Page]struct{}{}, pins: map[*Page]int{}, closed: p.closed}
	p.accounts[a] = struct{}{}
	return a
}

// Close frees the account's pages and gives up its guarantee. Its pins stay valid until they are released.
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
	a.pool.mover.freeSpareFrames()
}

// Access says what a pin is for.
type Access int

const (
	// Read promises to leave the page as it is, so that it need not be written to disk again.
	Read Access = iota
	// Write allows changes.
	Write
)

// A Pin keeps a page in the memory of the pool's device.
type Pin struct {
	account *Account
	page    *Page
	buffer  device.Buffer
}

// Pin brings a page, which may be another account's, into the memory of the pool's device. If that would take
// the room of other pins or other accounts' guarantees, it fails at once with [ErrNoRoom].
func (a *Account) Pin(page *Page, access Access) (*Pin, error) {
	p := a.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if a.closed || page.freed {
		return nil, errClosed
	}
	if page.owner.pool != p {
		return nil, fmt.Errorf("a page of %s belongs to another pool", size(page.size))
	}
	var more int64
	if a.pins[page] == 0 {
		more = page.size
	}
	stored := a.stored
	if page.owner == a && page.tier == nowhere {
		stored += page.size
	}
	// The account's own guarantee outranks one that was promised later and has yet to be checked.
	if claim, room := a.claim(a.pinned+more, stored), max(a.room(), a.claim(0, 0)); claim > room {
		return nil, fmt.Errorf("%w for %s: that would take %s more than is free", ErrNoRoom, size(page.size), size(claim-room))
	}
	if err := p.raise(page); err != nil {
		return nil, err
	}
	p.planner.pinned(page, access)
	a.pins[page]++
	a.pinned += more
	return &Pin{a, page, page.frame.Slice(0, page.length)}, nil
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

// Buffer returns the page's bytes, or nothing after Release.
func (pin *Pin) Buffer() device.Buffer {
	pin.account.pool.mu.Lock()
	defer pin.account.pool.mu.Unlock()
	return pin.buffer
}

// Release lets the page move again. A second call does nothing.
func (pin *Pin) Release() {
	a := pin.account
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	page := pin.page
	if page == nil {
		return
	}
	pin.page, pin.buffer = nil, device.Buffer{}
	a.pool.planner.unpinned(page)
	if a.pins[page]--; a.pins[page] == 0 {
		delete(a.pins, page)
		a.pinned -= page.size
	}
	if page.freed {
		page.free()
	}
	if a.closed {
		a.close()
	}
}
