// Package devicetest has devices that keep the engine, the pool and ops honest in tests.
package devicetest

import (
	"testing"

	"github.com/apache/arrow/go/v15/arrow/memory"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
)

// T is the part of testing.TB that this package needs, which a property test has too.
type T interface {
	memory.TestingT
	Cleanup(func())
}

// CPU returns the CPU, and fails the test if any of its memory is still allocated at the end.
func CPU(t T) device.Device {
	return device.Device(driver.NewHandle(nil, checked(t)))
}

// Opaque returns a device that behaves as an accelerator does at its least convenient. The host cannot
// address its memory, which starts out as NaN; no kernel runs until something waits for it; and a kernel
// given a buffer from elsewhere panics. Leaks fail the test.
func Opaque(t T) device.Device {
	d := &opaque{memory: checked(t)}
	handle := device.Device(driver.NewHandle(d, checked(t)))
	d.self = handle
	t.Cleanup(d.drain)
	return handle
}

// Each runs test once on each kind of device.
func Each(t *testing.T, test func(t *testing.T, on device.Device)) {
	t.Helper()
	t.Run("cpu", func(t *testing.T) { test(t, CPU(t)) })
	Accelerators(t, test)
}

// Accelerators runs test once on each kind of device that has memory of its own.
func Accelerators(t *testing.T, test func(t *testing.T, on device.Device)) {
	t.Helper()
	t.Run("opaque", func(t *testing.T) { test(t, Opaque(t)) })
	t.Run("cuda", func(t *testing.T) { test(t, gputest.Device(t, 0)) })
}

func checked(t T) memory.Allocator {
	allocator := memory.NewCheckedAllocator(hostmem.Allocator{})
	t.Cleanup(func() { allocator.AssertSize(t, 0) })
	return allocator
}
