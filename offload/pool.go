package offload

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/host/swap"
)

// A Pool holds pages under one budget. Ranks and engines may share it: all its methods, and those of its
// accounts, pages and pins, are safe for concurrent use.
type Pool struct {
	budget Budget

	mu       sync.Mutex
	changed  sync.Cond // a move has ended, or a pin is gone
	failure  failure
	planner  planner
	mover    mover
	accounts map[*Account]struct{}
	closed   bool
}

// Stats is a pool's use of each tier. Device is zero when the pool computes on the CPU.
type Stats struct {
	Device, Host, Disk TierStats
}

// TierStats counts one tier's bytes.
type TierStats struct {
	Held, Peak int64 // now, and at most so far
	In, Out    int64 // copied from and to other tiers so far
}

func (s *TierStats) hold(bytes int64) { s.Held, s.Peak = bytes, max(s.Peak, bytes) }

var errClosed = errors.New("the memory pool, or the account in it, is closed")

// NewPool returns an empty pool. It takes memory only as pages need it.
func NewPool(budget Budget) (*Pool, error) {
	if err := budget.validate(); err != nil {
		return nil, fmt.Errorf("invalid memory budget: %w", err)
	}
	p := &Pool{budget: budget, accounts: map[*Account]struct{}{}}
	p.changed.L = &p.mu
	if budget.accelerated() {
		p.addMemory(budget.On, budget.Device)
	}
	p.addMemory(budget.On.Host(), budget.Host)
	if budget.Host > 0 && budget.Dir != "" {
		file, err := swap.Create(budget.Dir)
		if err != nil {
			return nil, fmt.Errorf("cannot offload to %s: %w", budget.Dir, err)
		}
		p.mover.swap, p.planner.hasDisk = file, true
	}
	return p, nil
}

func (p *Pool) addMemory(on device.Device, limit int64) {
	limit = cmp.Or(limit, math.MaxInt64)
	p.planner.memories = append(p.planner.memories, occupancy{limit: limit})
	p.mover.memories = append(p.mover.memories, frames{on: on, accelerator: driver.Handle(p.budget.On).Driver(), limit: limit, spare: map[int64][]frame{}})
}

// Device returns the device whose memory [Account.Pin] brings pages to.
func (p *Pool) Device() device.Device { return p.budget.On }

// Stats returns the bytes held and moved so far. It still works after Close.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := Stats{Host: p.mover.host().stats, Disk: p.mover.disk}
	if p.budget.accelerated() {
		stats.Device = p.mover.memories[top].stats
	}
	return stats
}

// Check returns a [*BudgetError] unless the budget can meet the needs of all open accounts at once, beside what
// they already hold beyond those. If their pages will not all fit in memory it sets the disk space aside, so that a
// disk that is too full is an error now.
func (p *Pool) Check() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return errClosed
	}
	var all Need
	var swapped int64
	for a := range p.accounts {
		all.Pinned += a.claim(a.pinned, a.stored)
		all.Largest = max(all.Largest, a.need.Largest)
		all.Stored, swapped = all.Stored+a.need.Stored, swapped+a.need.Stored-a.need.Sourced+swap.LogSize(a.need.Patched)
		all.Total += max(a.need.Total, a.stored)
	}
	host := all.Pinned
	if p.budget.accelerated() {
		if p.budget.Device == 0 {
			return nil
		}
		if p.budget.Device < all.Pinned {
			return &BudgetError{Tier: "device", Budget: p.budget.Device, Least: all.Pinned}
		}
		host = all.Largest
	}
	if !p.planner.hasDisk {
		host = max(host, all.Total)
	}
	if p.budget.Host > 0 && p.budget.Host < host {
		return &BudgetError{Tier: "host", Budget: p.budget.Host, Least: host, NoDisk: !p.planner.hasDisk}
	}
	for a := range p.accounts {
		a.assured = true
	}
	if p.planner.hasDisk && all.Stored+host > p.budget.Host {
		return p.mover.swap.SetAside(swapped)
	}
	return nil
}

// Close closes every account and the swap file. A page that is pinned stays until its last pin is released.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil
	}
	p.closed = true
	for a := range p.accounts {
		a.close()
	}
	for p.planner.moving > 0 {
		p.changed.Wait()
	}
	p.mover.freeSpareFrames()
	if p.mover.swap == nil {
		return nil
	}
	return p.mover.swap.Close()
}
