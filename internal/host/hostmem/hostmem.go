// Package hostmem takes memory straight from the operating system. The garbage collector never sees it,
// and so does not double it; it is aligned as direct I/O needs.
package hostmem

// Align is the least alignment of an allocation, and a multiple of every disk's sector size.
const Align = 4096

// Allocator is an Arrow memory.Allocator. Its memory starts zeroed.
type Allocator struct{}

// Allocate returns nil if the system has no memory to give.
func (Allocator) Allocate(size int) []byte {
	if size == 0 {
		return []byte{}
	}
	return commit(size)
}

// Reserve returns addresses with no memory behind them, which count against no limit but that on address space, and
// must never be read or written. It returns nil if there are not so many. Free takes them back.
func (Allocator) Reserve(size int) []byte { return reserve(size) }

// Reallocate moves b to an allocation of the given size.
func (a Allocator) Reallocate(size int, b []byte) []byte {
	moved := a.Allocate(size)
	if moved != nil {
		copy(moved, b)
		a.Free(b)
	}
	return moved
}

// Free takes a slice as Allocate or Reserve returned it.
func (Allocator) Free(b []byte) {
	if len(b) == 0 {
		return
	}
	if err := release(b); err != nil {
		panic("hostmem: freeing memory that is not allocated: " + err.Error())
	}
}
