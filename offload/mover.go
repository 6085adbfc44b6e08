package offload

import (
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/host/swap"
)

// The mover carries out the planner's moves, each in three parts: prepare and finish under the pool's lock, and
// between them any I/O without it. A copy to or from an accelerator is only queued, and leaves both frames busy.
//
// A page that goes up to an accelerator keeps its frame on the host as a backing, so that it comes down with no copy. The
// planner knows nothing of that: the backing is given up when the page may change, or another page needs the room.
type mover struct {
	memories []frames
	backed   []*Page    // the latest to go up last
	swap     *swap.File // nil if there is no disk tier
	disk     TierStats
}

// A transfer is a move that has a place to go.
type transfer struct {
	move
	from  tier
	frame frame        // the new one, in a memory tier
	bytes int64        // that are copied
	copy  func() error // nil if there is no I/O. If it fails, the page is whole where it was
}

func (m *mover) host() *frames { return &m.memories[len(m.memories)-1] }

func (m *mover) prepare(mv move) (t transfer, err error) {
	page := mv.page
	t = transfer{move: mv, from: page.tier}
	if mv.to > top && page.backing.Size() > 0 {
		t.frame = m.takeBacking(page)
		return t, nil
	}
	if mv.to >= top {
		if t.frame, err = m.take(mv.to, page.size); err != nil {
			return t, err
		}
	}
	switch {
	case t.from == nowhere || t.to == nowhere || t.to == disk && page.saved:
	case t.to == disk:
		err = m.prepareSpill(&t)
	case t.from == disk && page.source != nil:
		source := page.source
		t.bytes, t.copy = page.size, m.onHost(t.frame, func(block []byte) error { return source(block[:page.length]) })
	case t.from == disk:
		t.bytes, t.copy = page.size+page.slot.Logged(), m.onHost(t.frame, func(block []byte) error { return m.swap.Read(page.slot, block) })
	default:
		err = m.queueCopy(&t)
	}
	return t, err
}

// take returns a frame that the planner has found room for.
func (m *mover) take(in tier, size int64) (frame, error) {
	memory := &m.memories[in]
	for in > top && memory.inUse+size > memory.limit {
		m.dropBacking(m.backed[0])
	}
	return memory.take(size)
}

func (m *mover) takeBacking(page *Page) (backing frame) {
	m.backed = slices.DeleteFunc(m.backed, func(other *Page) bool { return other == page })
	backing, page.backing = page.backing, frame{}
	return backing
}

func (m *mover) dropBacking(page *Page) {
	if page.backing.Size() > 0 {
		m.host().put(m.takeBacking(page))
	}
}

// onHost returns the I/O that uses a frame's bytes, once no transfer does.
func (m *mover) onHost(f frame, use func(block []byte) error) func() error {
	return func() error {
		if err := m.host().ready(f.busy); err != nil {
			return err
		}
		return use(f.bytes())
	}
}

func (m *mover) queueCopy(t *transfer) error {
	way, from := driver.Down, &t.page.frame
	if t.to == top {
		way = driver.Up
	}
	after := t.frame.busy.And(from.busy).And(m.memories[t.from].kernels())
	end, err := m.host().accelerator.Transfer(way, t.frame.bytes(), from.bytes(), after)
	if t.bytes, t.frame.busy, from.busy = t.page.size, end, end; err != nil {
		m.memories[t.to].put(t.frame)
	}
	return err
}

// prepareSpill has a page's changes written to the swap file if that will do, and otherwise the page.
func (m *mover) prepareSpill(t *transfer) (err error) {
	page := t.page
	patched, changes := page.patched && page.slot != nil, page.changes
	page.source, page.patched, page.changes = nil, false, nil
	if patched {
		if bytes, ok := m.swap.LogRoom(page.slot, changes); ok {
			t.bytes, t.copy = bytes, m.onHost(page.frame, func(block []byte) error { return m.swap.Log(page.slot, block, changes) })
			return nil
		}
	}
	if page.slot == nil {
		if page.slot, err = m.swap.Reserve(page.size); err == nil {
			m.disk.hold(m.disk.Held + page.size)
		}
	}
	t.bytes, t.copy = page.size, m.onHost(page.frame, func(block []byte) error { return m.swap.Write(page.slot, block) })
	return err
}

// finish leaves the page with the frame of the tier that it ended in, and takes back the other unless it is a backing.
func (m *mover) finish(t transfer, succeeded bool, in tier) {
	if succeeded && t.bytes > 0 {
		m.stats(t.from).Out += t.bytes
		m.stats(t.to).In += t.bytes
	}
	page, left := t.page, t.to
	if in == t.to {
		left, t.frame, page.frame = t.from, page.frame, t.frame
		m.dropBacking(page)
	}
	switch {
	case left > top && in == top:
		page.backing, m.backed = t.frame, append(m.backed, page)
	case left >= top:
		m.memories[left].put(t.frame)
	}
}

func (m *mover) stats(t tier) *TierStats {
	if t == disk {
		return &m.disk
	}
	return &m.memories[t].stats
}

// forget gives up the place on disk of a page that has no contents.
func (m *mover) forget(page *Page) {
	if page.source = nil; page.slot != nil {
		m.swap.Release(page.slot)
		m.disk.Held -= page.size
		page.slot = nil
	}
}

func (m *mover) freeSpareFrames() {
	for t := range m.memories {
		m.memories[t].shrinkTo(0)
	}
}
