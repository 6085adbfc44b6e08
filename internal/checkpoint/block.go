package checkpoint

import (
	"cmp"
	"errors"
	"io"

	"github.com/zeroshard/zeroshard/internal/hostmem"
)

// Memory is the most that one Writer or Stream takes, but for its list of pieces. It is outside the Go heap.
const Memory = 8 << 20

// depth is the number of blocks that a Writer or a Stream has. Each is about as large as a piece, and what they leave of
// Memory is for staging.
const depth = 7

// A block is memory that suits direct I/O, and the one transfer that may be under way on it.
type block struct {
	data    []byte
	pending chan error
	err     error // of the last transfer
}

// reserve makes data at least so long. It may lose its contents.
func (b *block) reserve(size int) error {
	if len(b.data) < size {
		hostmem.Allocator{}.Free(b.data)
		if b.data = (hostmem.Allocator{}).Allocate(size); b.data == nil {
			return errors.New("out of memory")
		}
	}
	return nil
}

// read returns bytes lo up to hi of the file, which stay valid until the block's next use.
func (b *block) read(file Handle, lo, hi int64) ([]byte, error) {
	first := lo - lo%hostmem.Align
	size := int(roundUp(hi-first, hostmem.Align))
	if err := b.reserve(size); err != nil {
		return nil, err
	}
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

func (b *block) free() {
	_ = b.wait()
	hostmem.Allocator{}.Free(b.data)
	b.data = nil
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
