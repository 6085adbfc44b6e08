package checkpoint

import (
	"cmp"
	"errors"
	"io"

	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// Memory is what one Writer or Stream takes, outside the Go heap. Values on an accelerator take a piece's worth more.
const Memory = 8 << 20

// depth is the number of blocks that a Writer or a Stream has, each a little larger than a piece.
const depth = 7

// A ring is blocks that are used in turn. They are cut from one allocation, which is large enough for huge pages:
// a transfer that is scattered over small ones takes a fast disk twice as long.
type ring struct {
	whole  block
	blocks [depth]block
}

func newRing() (r ring, err error) {
	const size = Memory / depth / hostmem.Align * hostmem.Align
	if r.whole, err = newBlock(Memory); err == nil {
		for i := range r.blocks {
			r.blocks[i].data = r.whole.data[i*size:][:size]
		}
	}
	return r, err
}

// free waits for the transfers that are under way. A second call does nothing.
func (r *ring) free() {
	for i := range r.blocks {
		_ = r.blocks[i].wait()
	}
	r.whole.free()
}

// A block is memory that suits direct I/O, and the one transfer that may be under way on it.
type block struct {
	data    []byte
	pending chan error
	err     error // of the last transfer
}

func newBlock(size int64) (block, error) {
	if data := (hostmem.Allocator{}).Allocate(int(size)); data != nil {
		return block{data: data}, nil
	}
	return block{}, errors.New("out of memory")
}

func (b *block) free() {
	hostmem.Allocator{}.Free(b.data)
	b.data = nil
}

// read returns bytes lo up to hi of the file, which stay valid until the block's next use. The block must have
// room for them, rounded out to hostmem.Align at both ends.
func (b *block) read(file Handle, lo, hi int64) ([]byte, error) {
	first := lo - lo%hostmem.Align
	size := int(roundUp(hi-first, hostmem.Align))
	// The rounded read may pass the end of the file, for which systems have different errors.
	if n, err := file.ReadAt(b.data[:size], first); int64(n) < hi-first {
		return nil, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return b.data[lo-first : hi-first], nil
}

// start runs a transfer in the background. The last one must have been waited for.
func (b *block) start(transfer func() error) {
	pending := make(chan error, 1)
	b.pending = pending
	go func() { pending <- transfer() }()
}

func (b *block) wait() error {
	if b.pending != nil {
		b.err, b.pending = <-b.pending, nil
	}
	return b.err
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
