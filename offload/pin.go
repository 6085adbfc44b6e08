package offload

import (
	"fmt"
	"time"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/host/swap"
)

// Access says what a pin is for.
type Access int

const (
	// Read promises to leave the page as it is, so that it need not be copied to a slower tier again.
	Read Access = iota
	// Write allows changes.
	Write
	// Patch allows those that are then named to [Pin.Changed]. If they are a small part of the page, only they go to disk.
	Patch
)

// A Pin keeps a page in the memory of the pool's device, or if [Account.PinOnHost] made it, in the host's.
type Pin struct {
	account *Account
	page    *Page        // nil after Release
	busy    driver.Fence // the page's frame, when it was pinned
}

// Pin brings a page, which may be another account's, into the memory of the pool's device. If that would take
// the room of other pins or other accounts' guarantees, it fails at once with [ErrNoRoom]. It also reports a
// failure of the disk that the pool has met in the background, with any page of this one's owner.
func (a *Account) Pin(page *Page, access Access) (*Pin, error) {
	start := time.Now()
	pin, waited, err := a.pin(page, access)
	if waited {
		a.pool.observe(Wait, page, start)
	}
	return pin, err
}

func (a *Account) pin(page *Page, access Access) (pin *Pin, waited bool, err error) {
	p := a.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := a.admit(page); err != nil {
		return nil, false, err
	}
	a.ask(page, top)
	return a.await(page, access)
}

func (a *Account) ask(page *Page, home tier) {
	page.discarded = false
	a.pool.planner.asked(&a.history, page, home)
}

// await turns a request into a pin, or else withdraws it. It gives up the lock meanwhile.
func (a *Account) await(page *Page, access Access) (pin *Pin, waited bool, err error) {
	p := a.pool
	if waited, err = p.raise(page, a); err != nil {
		a.withdraw(page)
		return nil, waited, err
	}
	if access == Write || access == Patch && page.saved {
		page.patched, page.changes = access == Patch, nil
	}
	if access != Read {
		p.mover.dropBacking(page)
	}
	if page.home == top {
		_ = p.mover.memories[top].ready(page.frame.busy) // It neither waits nor fails there.
	}
	p.planner.pinned(page, access)
	p.lookAhead()
	return &Pin{a, page, page.frame.busy}, waited, nil
}

func (a *Account) withdraw(page *Page) {
	a.pool.planner.gaveUp(page)
	a.dismiss(page)
}

// mayUse returns an error unless the page and the account are open, and of one pool.
func (a *Account) mayUse(page *Page) error {
	if page.owner.pool != a.pool {
		return fmt.Errorf("a page of %s belongs to another pool", size(page.size))
	}
	if a.closed || page.freed {
		return errClosed
	}
	return nil
}

// admit counts a pin in the top tier against the account, if there is room for it.
func (a *Account) admit(page *Page) error {
	if err := a.mayUse(page); err != nil {
		return err
	}
	if page.pins > 0 && page.home != top {
		return fmt.Errorf("a page of %s is pinned in host memory, and cannot be on %v too", size(page.size), a.pool.Device())
	}
	pinned, stored := a.pinned, a.stored
	if a.pins[page] == 0 {
		pinned += page.size
	}
	if page.owner == a && page.tier == nowhere {
		stored += page.size
	}
	room := a.room()
	if a.assured { // a need that was stated later cannot take that away
		room = max(room, a.claim(0, 0))
	}
	if claim := a.claim(pinned, stored); claim > room {
		return fmt.Errorf("%w for %s: that would take %s more than is free", ErrNoRoom, size(page.size), size(claim-room))
	}
	a.pins[page]++
	a.pinned = pinned
	return nil
}

// dismiss undoes any admit, and finishes any Free or Close that was waiting for that.
func (a *Account) dismiss(page *Page) {
	if page.home == top {
		if a.pins[page]--; a.pins[page] == 0 {
			delete(a.pins, page)
			a.pinned -= page.size
		}
	}
	page.settle()
	if a.closed {
		a.close()
	}
	a.pool.changed.Broadcast()
}

// Buffer returns the page's bytes, or nothing after Release.
func (pin *Pin) Buffer() device.Buffer {
	pin.account.pool.mu.Lock()
	defer pin.account.pool.mu.Unlock()
	if pin.page == nil {
		return device.Buffer{}
	}
	return pin.page.frame.Slice(0, pin.page.length)
}

// Changed says that bytes lo up to hi of a page that is pinned for [Patch] are changed.
func (pin *Pin) Changed(lo, hi int) {
	pin.account.pool.mu.Lock()
	defer pin.account.pool.mu.Unlock()
	if page := pin.page; page != nil && page.patched {
		page.changes = append(page.changes, swap.Run{Offset: lo, Len: hi - lo})
		// A page that stays in memory must not gather changes for ever.
		const shortestRuns = 1 << 10 // bytes of the page for each
		if len(page.changes) > page.length/shortestRuns {
			page.patched, page.changes = false, nil
		}
	}
}

// Release lets the page move again. A second call does nothing.
func (pin *Pin) Release() { pin.end(false) }

// Discard is Release and then [Page.Discard], with no moment between in which the page could begin to move.
func (pin *Pin) Discard() { pin.end(true) }

func (pin *Pin) end(discard bool) {
	p := pin.account.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if page := pin.page; page != nil {
		pin.page = nil
		p.planner.unpinned(page)
		page.discarded = discard && page.pins == 0
		pin.account.dismiss(page)
		p.lookAhead()
	}
}
