// Package compute is the kernel set: all the arithmetic that a device does for the engine and for ops.
//
// A kernel is a struct that describes one launch, so a back end needs a single entry point, and a test
// device can inspect and delay any kernel. Its Run method is the CPU's implementation, which spreads the
// loops of package kernel over threads.
//
// Buffers may be of any floating type unless a kernel says otherwise: arithmetic is in float32 or wider,
// and a result is rounded once. The order of every sum depends on shapes alone. Callers check shapes;
// a mismatch here is a broken invariant, and panics.
package compute

import (
	"unsafe"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
)

// Launch queues k on the device that holds all its buffers. It may run later, so whatever k points to
// must stay unchanged, and what it writes to host memory may be read only after the device's Wait.
func Launch[K driver.Kernel](on device.Device, k K) {
	if d := driver.Handle(on).Driver(); d != nil {
		d.Launch(k)
		return
	}
	k.Run()
}

// elements views b's memory. Only a Run method may look inside.
func elements[T float32 | uint16 | int32 | byte](b device.Buffer) []T {
	if b.Size() == 0 {
		return nil
	}
	var element T
	return unsafe.Slice((*T)(b.UnsafePointer()), b.Size()/int(unsafe.Sizeof(element)))
}
