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
	DeviceOverhead = deviceSlack + ScratchBytes + blasWorkspace
	HostOverhead   = hostSlack + stagingBytes
)

// A pool that is full frees a page of one size to make one of another, over and over. The slack is room for a few.
const deviceSlack, hostSlack = 128 << 20, 64 << 20

// A cache is a memory.Allocator that keeps freed blocks for the next request of their size. The driver takes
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

// Reallocate is in the interface only.
func (c *cache) Reallocate(int, []byte) []byte { panic("gpu: memory cannot be reallocated") }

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
	err := g.outsideTruce(request)
	if err != nil && !errors.Is(err, nvidia.OutOfMemory) {
		g.fail(fmt.Errorf("cannot %s %d bytes: %w", verb, size, err))
	}
	return err == nil
}

func (g *GPU) deviceMemory() cache {
	return cache{
		slack: deviceSlack,
		lent:  map[nvidia.Address][]byte{},
		obtain: func(size int) []byte {
			var at nvidia.Address
			if !g.granted("allocate", size, func() error { return g.cu.MemAlloc(&at, uint64(size)).Err() }) {
				return nil
			}
			return at.Slice(size)
		},
		release: func(block []byte) {
			g.fail(g.outsideTruce(func() error {
				defer g.cu.MemFree(nvidia.AddressOf(block))
				return g.cu.StreamSynchronize(g.compute).Err()
			}))
		},
	}
}

// hostMemory is the allocator of a GPU's host.
type hostMemory struct {
	*cache
	driver.Fallible
}

// pinnedMemory is the host's, locked so that the GPU can copy it unaided. It is mapped here and not by the driver,
// since the swap file's direct I/O needs ordinary pages.
func (g *GPU) pinnedMemory() cache {
	var host hostmem.Allocator
	return cache{
		slack: hostSlack,
		lent:  map[nvidia.Address][]byte{},
		obtain: func(size int) []byte {
			block := host.Allocate(size)
			lock := func() error { return g.cu.MemHostRegister(&block[0], uint64(size), nvidia.ForAllContexts).Err() }
			if block != nil && !g.granted("pin", size, lock) {
				host.Free(block)
				return nil
			}
			return block
		},
		release: func(block []byte) {
			g.fail(g.outsideTruce(func() error { return g.cu.MemHostUnregister(&block[0]).Err() }))
			host.Free(block)
		},
	}
}

// Allocate implements driver.Driver.
func (g *GPU) Allocate(size int) []byte { return g.memory.Allocate(size) }

// Reallocate implements driver.Driver.
func (g *GPU) Reallocate(size int, b []byte) []byte { return g.memory.Reallocate(size, b) }

// Free implements driver.Driver.
func (g *GPU) Free(b []byte) { g.memory.Free(b) }

// Memory returns how many of the GPU's bytes no process holds, and how many it has.
func (g *GPU) Memory() (free, total int64, err error) {
	var f, t uint64
	err = g.Do(func() error { return g.cu.MemGetInfo(&f, &t).Err() })
	return int64(f), int64(t), err
}
