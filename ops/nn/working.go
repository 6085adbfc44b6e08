package nn

import (
	"unsafe"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
)

// workingMemory cuts buffers from one pinned page, so that a steady step asks nothing of the pool or the system.
// A buffer that would reach past the page gets a page of its own, but keeps its block: the arena then goes on as it
// would with more room, and its peak is the room that was needed.
type workingMemory struct {
	account *offload.Account
	size    int64
	arena   arena
	main    pinnedPage // from the first use on
	loans   map[unsafe.Pointer]loan
	closed  bool
}

type loan struct {
	block extent
	own   pinnedPage // if the block lies past the main page
}

func newWorkingMemory(account *offload.Account, size int64) workingMemory {
	return workingMemory{account: account, size: size, loans: map[unsafe.Pointer]loan{}}
}

func (w *workingMemory) alloc(size int) (device.Buffer, error) {
	l := loan{block: w.arena.take(int64(size))}
	page, length, offset := &w.main, int(w.size), int(l.block.Lo)
	if l.block.Hi > w.size {
		page, length, offset = &l.own, int(l.block.Len()), 0
	}
	if err := page.ensure(w.account, length); err != nil {
		w.arena.free(l.block)
		return device.Buffer{}, err
	}
	buffer := page.bytes.Slice(offset, offset+size)
	w.loans[buffer.UnsafePointer()] = l
	return buffer, nil
}

func (w *workingMemory) free(b device.Buffer) {
	l, ok := w.loans[b.UnsafePointer()]
	if !ok {
		panic("nn: freeing a buffer that the activations have not lent")
	}
	delete(w.loans, b.UnsafePointer())
	w.arena.free(l.block)
	l.own.free()
	if w.closed {
		w.close()
	}
}

// close frees the main page, at once or with the last loan.
func (w *workingMemory) close() {
	if w.closed = true; len(w.loans) == 0 {
		w.main.free()
	}
}

// A pinnedPage is a page that is pinned for all its life. The zero pinnedPage is none.
type pinnedPage struct {
	page  *offload.Page
	pin   *offload.Pin
	bytes device.Buffer
}

// ensure makes the page, unless it exists.
func (p *pinnedPage) ensure(account *offload.Account, length int) error {
	if p.page != nil {
		return nil
	}
	page := account.NewPage(length)
	pin, err := account.Pin(page, offload.Write)
	if err != nil {
		page.Free()
		return err
	}
	*p = pinnedPage{page, pin, pin.Buffer()}
	return nil
}

func (p *pinnedPage) free() {
	if p.page != nil {
		p.page.Free() // first, so that the pool never sees it idle and worth saving
		p.pin.Release()
		*p = pinnedPage{}
	}
}
