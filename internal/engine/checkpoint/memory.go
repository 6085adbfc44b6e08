package checkpoint

import (
	"cmp"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// Memory is what one Writer or Stream takes, outside the Go heap. Values on an accelerator take a piece's worth more.
const Memory = 8 << 20

// depth is the number of blocks that a Writer or a Stream has, each a little larger than a piece.
const depth = 7

// A ring is blocks that are used in turn. They are cut from one allocation, which is large enough for huge pages:
// a transfer that is scattered over small ones takes a fast disk twice as long.
type ring struct {
	memory []byte
	blocks [depth]block
}

// A block is memory that suits direct I/O, and the one transfer that may be under way on it.
type block struct {
	data     []byte
	transfer errgroup.Group // keeps its error: a block that has failed is not used again
}

func (r *ring) allocate() (err error) {
	const size = Memory / depth / hostmem.Align * hostmem.Align
	if r.memory, err = allocate(Memory); err == nil {
		for i := range r.blocks {
			r.blocks[i].data = r.memory[i*size:][:size]
		}
	}
	return err
}

// wait waits for all the transfers that are under way, and returns the error of one that failed.
func (r *ring) wait() (err error) {
	for i := range r.blocks {
		err = cmp.Or(err, r.blocks[i].transfer.Wait())
	}
	return err
}

// free waits for the transfers first. A second call does nothing.
func (r *ring) free() {
	_ = r.wait()
	hostmem.Allocator{}.Free(r.memory)
	r.memory = nil
}

// allocate returns memory that suits direct I/O, which the caller gives back to a hostmem.Allocator.
func allocate(size int64) ([]byte, error) {
	if data := (hostmem.Allocator{}).Allocate(int(size)); data != nil {
		return data, nil
	}
	return nil, errors.New("out of memory")
}

// staging is host memory for values on their way to or from another device. It is allocated when it is first needed.
type staging struct {
	host   device.Device
	memory device.Buffer
}

// like returns a host buffer with the type and length of b, which has at most size bytes.
func (s *staging) like(b device.Buffer, size int) (_ device.Buffer, err error) {
	if s.memory.Size() == 0 {
		s.host = b.Device().Host()
		if s.memory, err = s.host.Alloc(device.Byte, size); err != nil {
			return device.Buffer{}, err
		}
	}
	return s.memory.Slice(0, b.Size()).As(b.DType()).Slice(0, b.Len()), nil
}

func (s *staging) free() {
	if s.memory.Size() > 0 {
		s.host.Free(s.memory)
	}
	*s = staging{}
}
