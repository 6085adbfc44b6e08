package gpu

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// What a GPU holds beyond what it has given out, in bytes: blocks that have been freed, and what it needs for itself.
const (
	DeviceOverhead = deviceSlack + ScratchBytes + blasWorkspace + resultBytes
	HostOverhead   = hostSlack + stagingBytes + resultBytes
)

// A pool that is full frees a page of one size to make one of another, over and over. The slack is room for a few.
const deviceSlack, hostSlack = 128 << 20, 64 << 20

// A cache is a driver.Allocator that keeps freed blocks for the next request of their size. The driver takes
// milliseconds to make a block, and to take one back it needs the GPU to be idle.
type cache struct {
	slack   int
	obtain  func(size int) []byte
	release func(block []byte)

	mu    sync.Mutex
	lent  map[nvidia.Address][]byte
	spare [][]byte // the oldest first
	kept  int      // bytes in spare
}

func newCache(slack int, obtain func(int) []byte, release func([]byte)) *cache {
	return &cache{slack: slack, obtain: obtain, release: release, lent: map[nvidia.Address][]byte{}}
}

// Allocate returns nil when memory has run out.
func (c *cache) Allocate(size int) []byte {
	if size == 0 {
		return []byte{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	block := c.take((size + hostmem.Align - 1) / hostmem.Align * hostmem.Align)
	if block == nil {
		return nil
	}
	c.lent[nvidia.AddressOf(block)] = block
	return block[:size:size]
}

func (c *cache) take(size int) []byte {
	for i, block := range slices.Backward(c.spare) {
		if len(block) == size {
			c.spare, c.kept = slices.Delete(c.spare, i, i+1), c.kept-size
			return block
		}
	}
	if block := c.obtain(size); block != nil {
		return block
	}
	c.shrinkTo(0)
	return c.obtain(size)
}

// Free does nothing after close.
func (c *cache) Free(b []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if block, ok := c.lent[nvidia.AddressOf(b)]; ok {
		delete(c.lent, nvidia.AddressOf(b))
		c.spare, c.kept = append(c.spare, block), c.kept+len(block)
		c.shrinkTo(c.slack)
	}
}

func (c *cache) shrinkTo(bytes int) {
	for c.kept > bytes {
		c.release(c.spare[0])
		c.spare, c.kept = c.spare[1:], c.kept-len(c.spare[0])
	}
}

func (c *cache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shrinkTo(0)
	for _, block := range c.lent {
		c.release(block)
	}
	clear(c.lent)
	c.obtain = func(int) []byte { return nil }
}

// granted makes a request for memory. Any refusal but for a lack of that is a failure: most likely an earlier kernel's.
func (g *GPU) granted(verb string, size int, request func() error) bool {
	err := g.synchronizing(request)
	if err != nil && !errors.Is(err, nvidia.OutOfMemory) {
		g.fail(fmt.Errorf("cannot %s %d bytes: %w", verb, size, err))
	}
	return err == nil
}

func (g *GPU) allocate(size int) []byte {
	var at nvidia.Address
	if !g.granted("allocate", size, func() error { return g.cu.MemAlloc(&at, uint64(size)).Err() }) {
		return nil
	}
	return at.Slice(size)
}

func (g *GPU) free(block []byte) {
	g.fail(g.synchronizing(func() error {
		defer g.cu.MemFree(nvidia.AddressOf(block))
		return g.cu.StreamSynchronize(g.compute).Err()
	}))
}

// hostMemory is the allocator of a GPU's host.
type hostMemory struct {
	*cache
	driver.Fallible
}

// pin returns memory of the host's, locked so that the GPU can copy it unaided. It is mapped here and not by the driver,
// since the swap file's direct I/O needs ordinary pages.
func (g *GPU) pin(size int) []byte {
	block := hostmem.Allocator{}.Allocate(size)
	lock := func() error { return g.cu.MemHostRegister(&block[0], uint64(size), nvidia.ForAllContexts).Err() }
	if block != nil && !g.granted("pin", size, lock) {
		hostmem.Allocator{}.Free(block)
		return nil
	}
	return block
}

// pinOwn returns pinned memory that the GPU keeps until it is closed.
func (g *GPU) pinOwn(size int) ([]byte, error) {
	if block := g.pinned.Allocate(size); block != nil {
		return block, nil
	}
	return nil, errors.New("cannot pin any of the host's memory")
}

func (g *GPU) unpin(block []byte) {
	g.fail(g.synchronizing(func() error { return g.cu.MemHostUnregister(&block[0]).Err() }))
	hostmem.Allocator{}.Free(block)
}

// Memory returns how many of the GPU's bytes no process holds, and how many it has.
func (g *GPU) Memory() (free, total int64, err error) {
	var f, t uint64
	err = g.Do(func() error { return g.cu.MemGetInfo(&f, &t).Err() })
	return int64(f), int64(t), err
}
