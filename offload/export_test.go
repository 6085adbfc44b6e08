package offload

import "github.com/zeroshard/zeroshard/internal/host/swap"

// Disk lets a test put itself between the pool and its swap file.
func (p *Pool) Disk() *swap.Disk { return &p.mover.swap.Disk }

// Drain waits until the pool has made all the moves that it wants to make ahead of need.
func (p *Pool) Drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.planner.moving > 0 {
		p.changed.Wait()
	}
}

// AtTop reports whether the page lies where a pin would have it. The pool must be quiet.
func (page *Page) AtTop() bool { return page.tier == top }
