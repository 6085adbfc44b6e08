// Package driver is what an accelerator's back end implements. Package device is its public face.
package driver

import "github.com/zeroshard/zeroshard/internal/host/hostmem"

// A Kernel is one unit of work, described as data. Package compute defines them all.
type Kernel interface {
	// Run does the work on the host's processors.
	Run()
}

// An Allocator is a source of memory.
type Allocator interface {
	// Allocate returns nil when memory has run out.
	Allocate(size int) []byte
	Free(b []byte)
}

// A Driver is an accelerator: memory that the host cannot address, and one stream that does work in
// the order it was given. A slice of that memory is only an address and a length.
type Driver interface {
	Allocator // whose Free takes effect in stream order

	Name() string
	// Launch queues a kernel. A failure surfaces at the next call that returns an error.
	Launch(Kernel)
	// Upload copies host memory to the device in stream order. It has read src when it returns.
	Upload(dst, src []byte) error
	// Download copies device memory to the host, after the work queued so far.
	Download(dst, src []byte) error
	// Copy queues a copy within the device.
	Copy(dst, src []byte) error
	// Wait returns when the stream is idle, and all transfers have ended.
	Wait() error

	// Fence returns that of the work queued so far.
	Fence() Fence
	// Transfer queues a copy to or from the host's pinned memory, beside the stream and after a fence. Neither end may be
	// changed, nor dst read, except after the fence that it returns.
	Transfer(way Lane, dst, src []byte, after Fence) (Fence, error)
	// Follow has all work that is queued from now on come after a fence. It does not block.
	Follow(Fence)
	// Await returns when a fence's work has ended, even if the device has failed since.
	Await(Fence) error
}

// A Lane is a series of work that is done in order.
type Lane int

// Transfers go Up to the device, or Down to the host. The Stream has all other work.
const (
	Up Lane = iota
	Down
	Stream
)

// A Fence stands for the work of each Lane up to some point, by that point's number.
type Fence [3]uint64

// And returns the fence of the work of both.
func (f Fence) And(other Fence) Fence {
	return Fence{max(f[Up], other[Up]), max(f[Down], other[Down]), max(f[Stream], other[Stream])}
}

// Covers reports whether f has all the work of another.
func (f Fence) Covers(other Fence) bool { return f.And(other) == f }

// A Fallible allocator may refuse for another cause than a lack of memory.
type Fallible interface {
	// Failure returns that cause, or nil. It does not block.
	Failure() error
}

// A Handle converts to and from a device.Device, which only this module can do. The zero Handle is the CPU.
type Handle struct {
	driver Driver
	host   Allocator
}

// NewHandle joins a driver (nil for the CPU) to the allocator of the host memory that feeds it.
func NewHandle(d Driver, host Allocator) Handle { return Handle{d, host} }

// Driver returns nil for the CPU.
func (h Handle) Driver() Driver { return h.driver }

// Host returns the CPU, allocating the kind of memory that this device copies to and from.
func (h Handle) Host() Handle { return Handle{host: h.host} }

// Allocator returns the source of the memory that this device computes on.
func (h Handle) Allocator() Allocator {
	switch {
	case h.driver != nil:
		return h.driver
	case h.host != nil:
		return h.host
	}
	return hostmem.Allocator{}
}
