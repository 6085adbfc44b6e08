package offload

import (
	"errors"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/internal/backend/driver"
)

// PinOnHost is for work that either an accelerator or the CPU can do, and that should go to some of its pages, the
// anchors, rather than have them come to it. If any anchor is in host memory or on disk, or on its way there, or is new and
// the accelerator has no room to keep it, PinOnHost pins the anchors and the others in host memory, and returns their pins in that order.
// [Account.Pin] refuses those pages until they are released.
//
// Otherwise it returns no pins, and the caller uses Pin. So it does if one of the pages is pinned on the accelerator, if
// the host would be left without room to pass on the largest page of any [Need], and always if the pool computes on the CPU.
func (a *Account) PinOnHost(access Access, anchors []*Page, others ...*Page) ([]*Pin, error) {
	if !a.pool.budget.accelerated() {
		return nil, nil
	}
	start, pages := time.Now(), slices.Concat(anchors, others)
	pins, waitedFor, err := a.pinOnHost(access, anchors, pages)
	if waitedFor != nil {
		a.pool.observe(Wait, waitedFor, start)
	}
	if err == nil {
		var busy driver.Fence
		for _, pin := range pins {
			busy = busy.And(pin.busy)
		}
		if err = a.pool.mover.host().ready(busy); err == nil {
			return pins, nil
		}
	}
	for _, pin := range pins {
		pin.Release()
	}
	if errors.Is(err, ErrNoRoom) { // the host is full, and there is no disk
		err = nil
	}
	return nil, err
}

// pinOnHost returns the pins that it made, even if it then failed.
func (a *Account) pinOnHost(access Access, anchors, pages []*Page) (pins []*Pin, waitedFor *Page, err error) {
	p := a.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, page := range pages {
		if err := a.mayUse(page); err != nil {
			return nil, nil, err
		}
	}
	var promised, passing int64
	for other := range p.accounts {
		promised += max(other.need.Pinned-other.pinned, 0)
		passing = max(passing, other.need.Largest)
	}
	if !p.planner.prefersHost(anchors, pages, promised, passing) {
		return nil, nil, nil
	}
	for _, page := range pages { // all at once, so that none can be pinned elsewhere while the first is on its way
		a.ask(page, p.planner.host())
	}
	for i, page := range pages {
		pin, waited, err := a.await(page, access)
		if waited {
			waitedFor = page
		}
		if err != nil {
			for _, page := range pages[i+1:] {
				a.withdraw(page)
			}
			return pins, waitedFor, err
		}
		pins = append(pins, pin)
	}
	return pins, waitedFor, nil
}
