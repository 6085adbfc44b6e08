// Package device names the memory that the rest of zeroshard works on.
//
// A [Device] is a memory and the processor that computes on it. Work on a device is done in the order
// it was given, but perhaps later: [Device.Wait], and any copy to the host, wait for it.
//
// A [Buffer] is a typed view of a device's memory. Like a slice, it owns nothing: whoever allocated the
// memory frees it, and says how long views of it stay valid. Only this package knows whether the host can
// address a buffer, so code that moves values with [Copy], [Buffer.ReadFloats] and [Buffer.WriteFloats]
// runs on any device.
package device

import (
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/internal/backend/driver"
)

// A Device is a memory and the processor that computes on it. The zero Device is the CPU.
type Device driver.Handle

// CPU returns the host's memory and processors.
func CPU() Device { return Device{} }

func (d Device) driver() driver.Driver { return driver.Handle(d).Driver() }

// String returns the device's name, such as "cpu".
func (d Device) String() string {
	if d.driver() == nil {
		return "cpu"
	}
	return d.driver().Name()
}

// Host returns the CPU, allocating the kind of memory that d copies to and from fastest.
// A CPU is its own host.
func (d Device) Host() Device { return Device(driver.Handle(d).Host()) }

// Holds reports whether b lies in the memory that d computes on.
func (d Device) Holds(b Buffer) bool { return b.device.driver() == d.driver() }

// Alloc returns a buffer of n elements with undefined values, outside the Go heap and outside any budget.
// Each call goes to the system, so keep buffers for reuse. The caller must Free it.
func (d Device) Alloc(t DType, n int) (Buffer, error) {
	if !t.valid() || n < 0 || n > math.MaxInt/t.Bytes(1) {
		return Buffer{}, fmt.Errorf("cannot allocate %d elements of %v", n, t)
	}
	allocator := driver.Handle(d).Allocator()
	data := allocator.Allocate(t.Bytes(n))
	if data == nil {
		if fallible, ok := allocator.(driver.Fallible); ok && fallible.Failure() != nil {
			return Buffer{}, fallible.Failure()
		}
		return Buffer{}, fmt.Errorf("%v is out of memory: it cannot allocate %d bytes", d, t.Bytes(n))
	}
	return Buffer{device: d, data: data, dtype: t}.Slice(0, n), nil
}

// Free takes back the whole of a buffer that Alloc returned. Work already queued may still use it.
func (d Device) Free(b Buffer) { driver.Handle(d).Allocator().Free(b.data) }

// Wait returns when the work queued on d is done, with the first error that it met.
func (d Device) Wait() error {
	if d.driver() == nil {
		return nil
	}
	return d.driver().Wait()
}
