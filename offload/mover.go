package offload

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/swap"
)

// The mover carries out the planner's moves.
type mover struct {
	memories []frames
	swap     *swap.File // nil if there is no disk tier
	disk     TierStats
}

// do moves a page's bytes. If it fails, the page is whole where it was.
func (m *mover) do(mv move) error {
	page := mv.page
	var frame device.Buffer
	var err error
	switch {
	case mv.to == disk && !page.saved:
		err = m.save(page)
	case mv.to >= top:
		frame, err = m.load(page, &m.memories[mv.to])
	}
	if err != nil {
		return err
	}
	if page.tier >= top {
		m.memories[page.tier].put(page.frame)
	}
	page.frame = frame
	return nil
}

func (m *mover) save(page *Page) error {
	if page.slot == nil {
		slot, err := m.swap.Reserve(page.size)
		if err != nil {
			return err
		}
		page.slot = slot
		m.disk.hold(m.disk.Held + page.size)
	}
	block, _ := page.frame.HostBytes()
	if err := m.swap.Write(page.slot, block); err != nil {
		return err
	}
	m.count(page, &m.disk)
	return nil
}

// load returns a new frame with the page's contents, if it has any.
func (m *mover) load(page *Page, into *frames) (device.Buffer, error) {
	frame, err := into.take(page.size)
	if err != nil || page.tier == nowhere {
		return frame, err
	}
	if page.tier == disk {
		block, _ := frame.HostBytes()
		err = m.swap.Read(page.slot, block)
	} else {
		err = device.Copy(frame, page.frame)
	}
	if err != nil {
		into.put(frame)
		return device.Buffer{}, err
	}
	m.count(page, &into.stats)
	return frame, nil
}

// count records that a page was copied out of its tier.
func (m *mover) count(page *Page, into *TierStats) {
	from := &m.disk
	if page.tier >= top {
		from = &m.memories[page.tier].stats
	}
	from.Out += page.size
	into.In += page.size
}

// forget gives up a freed page's place on disk.
func (m *mover) forget(page *Page) {
	if page.slot != nil {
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
