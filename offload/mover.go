package offload

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/swap"
)

// The mover carries out the planner's moves, each in three parts: prepare and finish under the pool's lock, and
// between them the transfer's copy without it.
type mover struct {
	memories []frames
	swap     *swap.File // nil if there is no disk tier
	disk     TierStats
}

// A transfer is a move that has a place to go.
type transfer struct {
	move
	from  tier
	frame device.Buffer // the new one, in a memory tier
	bytes int64         // that are copied
	copy  func() error  // nil if no bytes have to move. If it fails, the page is whole where it was
}

func (m *mover) prepare(mv move) (t transfer, err error) {
	page := mv.page
	t = transfer{move: mv, from: page.tier, bytes: page.size}
	if mv.to >= top {
		if t.frame, err = m.memories[mv.to].take(page.size); err != nil {
			return t, err
		}
	}
	switch {
	case t.from == nowhere || t.to == nowhere || t.to == disk && page.saved:
	case t.to == disk:
		err = m.prepareSpill(&t)
	case t.from == disk && page.source != nil:
		source := page.source
		t.copy = func() error { return source(block(t.frame)[:page.length]) }
	case t.from == disk:
		t.bytes += page.slot.Logged()
		t.copy = func() error { return m.swap.Read(page.slot, block(t.frame)) }
	default:
		t.copy = func() error { return device.Copy(t.frame, page.frame) }
	}
	return t, err
}

func block(frame device.Buffer) []byte {
	bytes, _ := frame.HostBytes()
	return bytes
}

// prepareSpill has a page's changes written to the swap file if that will do, and otherwise the page.
func (m *mover) prepareSpill(t *transfer) (err error) {
	page := t.page
	patched, changes := page.patched && page.slot != nil, page.changes
	page.source, page.patched, page.changes = nil, false, nil
	if patched {
		if bytes, ok := m.swap.LogRoom(page.slot, changes); ok {
			t.bytes, t.copy = bytes, func() error { return m.swap.Log(page.slot, block(page.frame), changes) }
			return nil
		}
	}
	if page.slot == nil {
		if page.slot, err = m.swap.Reserve(page.size); err == nil {
			m.disk.hold(m.disk.Held + page.size)
		}
	}
	t.copy = func() error { return m.swap.Write(page.slot, block(page.frame)) }
	return err
}

// finish leaves the page with the frame of the tier that it ended in, and takes back the other.
func (m *mover) finish(t transfer, copied bool, in tier) {
	if copied {
		m.stats(t.from).Out += t.bytes
		m.stats(t.to).In += t.bytes
	}
	left := t.to
	if in == t.to {
		left, t.frame, t.page.frame = t.from, t.page.frame, t.frame
	}
	if left >= top {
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
