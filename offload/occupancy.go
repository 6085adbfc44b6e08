package offload

import "container/list"

// An occupancy is what the planner knows of one memory tier.
type occupancy struct {
	limit   int64
	used    int64     // pages on their way in or out included
	leaving int64     // on their way out
	spare   int64     // in idle
	idle    list.List // of *Page, the longest unused first

	overflowed bool // a page has had to leave for a slower tier
	look       int  // the number of the latest look ahead for this tier
}

func (o *occupancy) free() int64 { return o.limit - o.used }

// setIdle puts a page in the queue, or takes it out.
func (o *occupancy) setIdle(page *Page, idle bool) {
	switch {
	case idle && page.idle == nil:
		page.idle = o.idle.PushBack(page)
		o.spare += page.size
	case !idle && page.idle != nil:
		o.idle.Remove(page.idle)
		page.idle = nil
		o.spare -= page.size
	}
}

// candidates yields the idle pages, or of many only those at the ends of the queue. That is where the best victims
// are: a page that has not been used for long, or one that will not be until the next step.
func (o *occupancy) candidates(yield func(*Page) bool) {
	const fromEachEnd = 32
	e := o.idle.Front()
	for i := 0; e != nil && i < fromEachEnd; i, e = i+1, e.Next() {
		if !yield(e.Value.(*Page)) {
			return
		}
	}
	e = o.idle.Back()
	for range min(o.idle.Len()-fromEachEnd, fromEachEnd) {
		if !yield(e.Value.(*Page)) {
			return
		}
		e = e.Prev()
	}
}
