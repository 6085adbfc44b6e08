package ops

import (
	"fmt"
	"math"
	"math/bits"
	"sync"
	"unsafe"

	"github.com/zeroshard/zeroshard/device"
)

// A Cache keeps the memory that tapes free and hands it out again, so that a loop whose shapes repeat takes
// nothing from the system after its first round. It is safe for concurrent use.
type Cache struct {
	device device.Device

	mu     sync.Mutex
	idle   map[int][]device.Buffer // by size; the last freed is the likeliest to be in the processor's cache
	lent   map[unsafe.Pointer]device.Buffer
	closed bool
}

// NewCache returns an empty cache of a device's memory. The caller must Close it.
func NewCache(on device.Device) *Cache {
	return &Cache{device: on, idle: map[int][]device.Buffer{}, lent: map[unsafe.Pointer]device.Buffer{}}
}

// Allocator returns the cache in the form that a tape's [Options] take.
func (c *Cache) Allocator() Allocator { return Allocator{Alloc: c.alloc, Free: c.free} }

// Close gives the idle memory back to the system. What a tape still uses follows when the tape frees it.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, blocks := range c.idle {
		for _, block := range blocks {
			c.device.Free(block)
		}
	}
	c.idle, c.closed = nil, true
}

func (c *Cache) alloc(t device.DType, n int) (device.Buffer, error) {
	if t.Size() == 0 || n < 0 || n > math.MaxInt/2/t.Size() {
		return device.Buffer{}, fmt.Errorf("cannot allocate %d elements of %v", n, t)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	block, err := c.take(blockSize(n * t.Size()))
	if err != nil {
		return device.Buffer{}, err
	}
	c.lent[block.UnsafePointer()] = block
	return block.Slice(0, n*t.Size()).As(t), nil
}

func (c *Cache) take(size int) (device.Buffer, error) {
	blocks := c.idle[size]
	if len(blocks) == 0 {
		return c.device.Alloc(device.Byte, size)
	}
	c.idle[size] = blocks[:len(blocks)-1]
	return blocks[len(blocks)-1], nil
}

func (c *Cache) free(b device.Buffer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	block, ok := c.lent[b.UnsafePointer()]
	if !ok {
		panic("ops: freeing a buffer that the cache has not lent")
	}
	delete(c.lent, b.UnsafePointer())
	if c.closed {
		c.device.Free(block)
		return
	}
	c.idle[block.Size()] = append(c.idle[block.Size()], block)
}

// blockSize rounds a size up to whole pages, and to one of eight sizes between a power of two and the next,
// so that shapes that vary a little share their blocks.
func blockSize(size int) int {
	const page = 4096
	step := max(page, 1<<bits.Len(uint(size))/16)
	return (max(size, 1) + step - 1) / step * step
}
