package offload

// An occupancy is what the planner knows of one memory tier.
type occupancy struct {
	limit   int64
	used    int64 // pages on their way in or out included
	leaving int64 // on their way out
	spare   int64 // in idle
	idle    queue // the longest unused first

	overflowed bool // a page has had to leave for a slower tier
	look       int  // the number of the latest look ahead for this tier
}

func (o *occupancy) free() int64 { return o.limit - o.used }

// setIdle puts a page in the queue, or takes it out.
func (o *occupancy) setIdle(page *Page, idle bool) {
	switch {
	case idle && !page.idle:
		o.idle.push(page)
		o.spare += page.size
	case !idle && page.idle:
		o.idle.remove(page)
		o.spare -= page.size
	}
	page.idle = idle
}

// candidates yields the idle pages, or of many only those at the ends of the queue. That is where the best victims
// are: a page that has not been used for long, or one that will not be until the next step.
func (o *occupancy) candidates(yield func(*Page) bool) {
	const fromEachEnd = 32
	for i, page := 0, o.idle.first; page != nil && i < fromEachEnd; i, page = i+1, page.after {
		if !yield(page) {
			return
		}
	}
	for i, page := 0, o.idle.last; i < min(o.idle.len-fromEachEnd, fromEachEnd); i, page = i+1, page.before {
		if !yield(page) {
			return
		}
	}
}

// A queue is linked through its pages, so that to release a pin allocates nothing.
type queue struct {
	first, last *Page
	len         int
}

func (q *queue) push(page *Page) {
	q.link(q.last, page)
	q.link(page, nil)
	q.len++
}

func (q *queue) remove(page *Page) {
	q.link(page.before, page.after)
	page.before, page.after = nil, nil
	q.len--
}

// link makes two pages neighbours. Nil stands for an end.
func (q *queue) link(a, b *Page) {
	if a == nil {
		q.first = b
	} else {
		a.after = b
	}
	if b == nil {
		q.last = a
	} else {
		b.before = a
	}
}
