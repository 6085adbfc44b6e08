package nn

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
)

// An ActivationSize is the room that a tape takes, in bytes.
type ActivationSize struct {
	// Working is for tensors and gradients. It stays in the memory of the pool's device.
	Working int64
	// Saved is for values that only backward will read, which are then spilled: copied out of working memory, to
	// pages that the pool may send to a slower tier. Zero means that they stay in working memory.
	Saved int64
}

// Need returns what activations of this size ask of their pool.
func (s ActivationSize) Need() offload.Need {
	need := offload.Need{Stored: wholeSavedPages(s.Saved)}
	if s.Working > 0 {
		need.Pinned = offload.PageSize(int(s.Working))
	}
	need.Total = need.Pinned + need.Stored
	if s.Saved > 0 {
		need.Largest = savedPageSize(s.Saved)
		need.Pinned += need.Largest
	}
	return need
}

// maxActivationBytes is 1 PiB, far from where sums of sizes would overflow.
const maxActivationBytes = 1 << 50

// Activations is memory for one rank's tapes, under a pool's budget. It is for one goroutine at a time.
type Activations struct {
	on      device.Device
	account *offload.Account
	size    ActivationSize
	saved   savedPages
	err     error // why nothing may be allocated

	// Working buffers are cut from one pinned page, so that a steady step asks nothing of the pool or the system.
	// A buffer that would reach past the page gets a page of its own, but keeps its block: the arena then goes on as it
	// would with more room, and its peak is the room that was needed.
	arena arena
	main  pinnedPage // from the first use on
	loans map[unsafe.Pointer]loan
}

var errClosed = errors.New("the activations are closed")

// NewActivations claims room in a pool, and takes no memory until a tape asks for some. So an engine that is made
// afterwards refuses a budget that is too small for both. The caller must Close it.
//
// The size is a guarantee and not a limit: a tape that outgrows it gets more while the pool has room, though
// slowly, and then an error that wraps [offload.ErrNoRoom]. To learn the size that a computation needs, run it once
// and ask for the [Activations.Peak]. If the size is invalid, every tape fails.
func NewActivations(pool *offload.Pool, size ActivationSize) *Activations {
	a := &Activations{on: pool.Device(), loans: map[unsafe.Pointer]loan{}}
	if min(size.Working, size.Saved) < 0 || max(size.Working, size.Saved) > maxActivationBytes {
		a.err = fmt.Errorf("the sizes of activations, %+v, must be from 0 to 2^50 bytes", size)
		size = ActivationSize{}
	}
	a.account, a.size = pool.Open(size.Need()), size
	a.saved = savedPages{account: a.account, on: a.on, pageSize: savedPageSize(size.Saved)}
	return a
}

// Options returns the options for a tape that uses this memory.
func (a *Activations) Options() ops.Options {
	options := ops.Options{Device: a.on, Allocator: ops.Allocator{Alloc: a.alloc, Free: a.free}}
	if a.size.Saved > 0 {
		options.SaveHook = ops.SaveHook{Pack: a.saved.pack, Unpack: a.saved.unpack, Discard: a.saved.discard}
	}
	return options
}

func (a *Activations) alloc(t device.DType, n int) (device.Buffer, error) {
	switch {
	case a.err != nil:
		return device.Buffer{}, a.err
	case t.Size() == 0 || n < 0 || n > maxActivationBytes/t.Size():
		return device.Buffer{}, fmt.Errorf("cannot allocate %d elements of %v", n, t)
	}
	size := n * t.Size()
	l := loan{block: a.arena.take(int64(size))}
	page, length, offset := &a.main, int(a.size.Working), int(l.block.Lo)
	if l.block.Hi > a.size.Working {
		page, length, offset = &l.own, int(l.block.Len()), 0
	}
	if err := page.ensure(a.account, length); err != nil {
		a.arena.free(l.block)
		return device.Buffer{}, fmt.Errorf("allocating activations: %w", err)
	}
	buffer := page.bytes.Slice(offset, offset+size)
	a.loans[buffer.UnsafePointer()] = l
	return buffer.As(t), nil
}

func (a *Activations) free(b device.Buffer) {
	l, ok := a.loans[b.UnsafePointer()]
	if !ok {
		panic("nn: freeing a buffer that the activations have not lent")
	}
	delete(a.loans, b.UnsafePointer())
	a.arena.free(l.block)
	l.own.free()
	if len(a.loans) == 0 && errors.Is(a.err, errClosed) {
		a.main.free()
	}
}

// Peak returns the least size that the tapes so far would not have outgrown. It depends on their operators and
// shapes, and on whether saved values are spilled, but on no other setting and not on the device.
func (a *Activations) Peak() ActivationSize {
	return ActivationSize{Working: a.arena.peak, Saved: wholeSavedPages(a.saved.arena.peak)}
}

// Close gives the memory back to the pool. What a tape still uses follows when the tape frees it.
func (a *Activations) Close() {
	a.err = errClosed
	a.account.Close()
	if len(a.loans) == 0 {
		a.main.free()
	}
}

type loan struct {
	block extent
	own   pinnedPage // if the block lies past the main page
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
