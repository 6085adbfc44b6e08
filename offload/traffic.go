package offload

import "time"

// An Event is a copy to or from the disk, or a pin's wait for such copies. Those to and from an accelerator are only
// queued, so they have no times: [Stats] counts their bytes.
type Event struct {
	Kind       EventKind
	Bytes      int64
	Start, End time.Time
}

// EventKind says what an [Event] was.
type EventKind string

// The kinds of event.
const (
	Fetch EventKind = "fetch" // a read
	Spill EventKind = "spill" // a write
	Wait  EventKind = "wait"
)

// movesAhead is how many moves may be under way when one more is begun ahead of need. Disks are faster with a few
// requests at once, and a pin that does have to wait should not find a long queue.
const movesAhead = 4

// raise brings a page that has been asked for to its home, and reports whether it had to wait for a copy.
// It gives up the lock meanwhile.
func (p *Pool) raise(page *Page, by *Account) (waited bool, err error) {
	for {
		switch {
		case by.closed || page.freed:
			return waited, errClosed
		case p.failure.of == page.owner:
			err, p.failure = p.failure.err, failure{}
			return waited, err
		case page.settled() && !page.moving:
			return waited, nil
		}
		m, err := p.planner.next(page)
		if err != nil {
			return waited, err
		}
		if m.page == nil {
			waited = true
			p.lookAhead()
			p.changed.Wait()
			continue
		}
		t, err := p.begin(m)
		if err == nil && t.copy != nil {
			waited = true
			p.lookAhead()
			p.mu.Unlock()
			err = p.copy(t)
			p.mu.Lock()
			p.end(t, err)
		}
		if err != nil {
			return waited, err
		}
	}
}

// lookAhead starts, in the background, the moves that the planner wants made before they are needed.
func (p *Pool) lookAhead() {
	for p.planner.moving < movesAhead && p.failure.err == nil && !p.closed {
		m, ok := p.planner.ahead()
		if !ok {
			return
		}
		t, err := p.begin(m)
		p.noteFault(m.page, err)
		if err == nil && t.copy != nil {
			go p.copyAhead(t)
		}
	}
}

func (p *Pool) copyAhead(t transfer) {
	err := p.copy(t)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.end(t, err)
	p.noteFault(t.page, err)
	p.lookAhead()
}

// A failure is the error of a move made ahead of need. No more are made until a pin has reported it.
type failure struct {
	of  *Account // the page's owner
	err error
}

func (p *Pool) noteFault(page *Page, err error) {
	if err != nil && !page.owner.closed {
		p.failure = failure{page.owner, err}
	}
}

// begin starts a move. One with no I/O is ended too.
func (p *Pool) begin(m move) (transfer, error) {
	t, err := p.mover.prepare(m)
	if err != nil {
		return t, err
	}
	if p.planner.began(m); t.copy == nil {
		p.record(t, nil)
	}
	return t, nil
}

// copy is the part of a move that runs without the lock.
func (p *Pool) copy(t transfer) error {
	kind := Spill
	if t.from == disk {
		kind = Fetch
	}
	defer p.observe(kind, t.page, time.Now())
	return t.copy()
}

// end finishes a move that copied, and does what was asked of its page meanwhile.
func (p *Pool) end(t transfer, err error) {
	p.record(t, err)
	t.page.settle()
	if t.page.owner.closed {
		p.mover.freeSpareFrames()
	}
}

func (p *Pool) record(t transfer, err error) {
	in := p.planner.ended(t.move, err == nil)
	p.mover.finish(t, err == nil, in)
	if t.from == nowhere {
		t.page.owner.stored += t.page.size
	}
	if in == nowhere {
		t.page.owner.stored -= t.page.size
	}
	p.changed.Broadcast()
}

func (p *Pool) observe(kind EventKind, page *Page, start time.Time) {
	if p.budget.Observe != nil {
		p.budget.Observe(Event{kind, page.size, start, time.Now()})
	}
}
