package offload

import (
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
	"github.com/zeroshard/zeroshard/internal/host/swap"
)

// A Page is a run of bytes that the pool may move between tiers whenever it is not pinned.
type Page struct {
	placement
	owner            *Account
	length           int
	discarded, freed bool

	frame   frame              // while in a memory tier
	backing frame              // on the host, while it is unchanged on an accelerator
	slot    *swap.Slot         // once its contents have been on disk
	source  func([]byte) error // has its contents in place of a slot, until they change

	patched bool // it differs from its slot's contents by changes alone
	changes []swap.Run
}

// PageSize returns what a page of the given length counts for in a budget: the next multiple of 4 KiB.
func PageSize(length int) int64 {
	return (int64(max(length, 1)) + hostmem.Align - 1) / hostmem.Align * hostmem.Align
}

// NewPage returns a page of the given number of bytes. Its contents are undefined, and it takes no room until
// it is pinned.
func (a *Account) NewPage(length int) *Page {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	page := &Page{placement: placement{size: PageSize(length), tier: nowhere}, owner: a, length: max(length, 0), freed: a.closed}
	if !a.closed {
		a.pages[page] = struct{}{}
	}
	return page
}

// NewPageFrom returns a page whose contents lie elsewhere, such as in a file. The pool has source fill it whenever it is needed,
// from any goroutine, and never writes it to the swap file until it has been pinned for [Write].
func (a *Account) NewPageFrom(length int, source func(page []byte) error) *Page {
	page := a.NewPage(length)
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	if !page.freed {
		page.tier, page.saved, page.source = disk, true, source
		a.stored += page.size
	}
	return page
}

// Discard makes the page's contents undefined, so that they are never moved again. It touches neither them nor
// the disk. It does nothing to a page that is pinned, or being pinned.
func (page *Page) Discard() {
	page.owner.pool.mu.Lock()
	defer page.owner.pool.mu.Unlock()
	page.discarded = page.pins == 0
	page.settle()
}

// Free gives the page up. If it is pinned, its memory stays until the last pin is released.
func (page *Page) Free() {
	page.owner.pool.mu.Lock()
	defer page.owner.pool.mu.Unlock()
	page.free()
}

func (page *Page) free() {
	page.freed = true
	delete(page.owner.pages, page)
	page.uses.Forget()
	page.settle()
}

// settle carries out a Discard or a Free, as soon as the page is neither moving nor pinned.
func (page *Page) settle() {
	if page.moving || page.pins > 0 || !page.discarded && !page.freed {
		return
	}
	pool := page.owner.pool
	if page.tier != nowhere {
		_, _ = pool.begin(move{page, nowhere}) // takes no room and copies nothing, so cannot fail
	}
	pool.mover.forget(page)
}
