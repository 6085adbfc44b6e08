// Package compute is the kernel set: all the arithmetic that a device does for the engine and for ops.
//
// A kernel is a struct that describes one launch, so a back end needs a single entry point, and a test
// device can inspect and delay any kernel. Its Run method is the CPU's implementation, which spreads the
// loops of package cpu over threads.
//
// Buffers may be of any floating type unless a kernel says otherwise, and quantised only if it says so: arithmetic is in float32 or wider,
// and a result is rounded once. The order of every sum depends on shapes alone. Callers check shapes;
// a mismatch here is a broken invariant, and panics.
//
// To add a kernel:
//
//  1. Write its struct and Run here. An inner loop that needs assembly goes in package cpu, with its twin in Go, and
//     its emitter in cpu/gen.
//  2. Write it in CUDA C, in one of gpu/kernels/*.cu, and give it a line in the table in gpu/kernels/kernels.go.
//     Its argument there is made from the Go struct, and a test fails until the line exists.
//  3. Launch it: from an operator in package ops, or for an update rule, from internal/engine/update.
package compute

import (
	"fmt"
	"unsafe"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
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

// widen copies src, of any floating type or whole blocks of NF4, to dst.
func widen(dst []float32, src device.Buffer) {
	switch src.DType() {
	case device.BFloat16:
		cpu.FromBFloat16(dst, elements[uint16](src))
	case device.Float16:
		cpu.FromFloat16(dst, elements[uint16](src))
	case device.NF4:
		cpu.FromNF4(dst, elements[byte](src))
	default:
		copy(dst, floats(src))
	}
}

// narrow rounds src to dst, of any floating type. An absent dst takes nothing.
func narrow(dst device.Buffer, src []float32) {
	switch {
	case dst.Size() == 0:
	case dst.DType() == device.BFloat16:
		cpu.ToBFloat16(elements[uint16](dst), src)
	case dst.DType() == device.Float16:
		cpu.ToFloat16(elements[uint16](dst), src)
	default:
		copy(floats(dst), src)
	}
}

// floats views a buffer that must be float32, or absent.
func floats(b device.Buffer) []float32 {
	if b.Size() > 0 && b.DType() != device.Float32 {
		panic(fmt.Sprintf("compute: a buffer is %v, not float32", b.DType()))
	}
	return elements[float32](b)
}

// input returns b's values, to be read only: its own memory if that is float32.
func (w *workspace) input(b device.Buffer) []float32 {
	values := w.output(b)
	if b.DType() != device.Float32 {
		widen(values, b)
	}
	return values
}

// output returns where to compute b's values, which commit then makes b's.
func (w *workspace) output(b device.Buffer) []float32 {
	if b.DType() == device.Float32 {
		return elements[float32](b)
	}
	return w.floats.take(b.Len())
}

func commit(b device.Buffer, values []float32) {
	if b.DType() != device.Float32 {
		narrow(b, values)
	}
}

// section is b.Slice for a buffer that may be absent.
func section(b device.Buffer, lo, hi int) device.Buffer {
	if b.Size() == 0 {
		return b
	}
	return b.Slice(lo, hi)
}

// checkLen panics unless each buffer has n elements.
func checkLen(n int, buffers ...device.Buffer) {
	for _, b := range buffers {
		if b.Len() != n {
			panic(fmt.Sprintf("compute: a buffer has %d elements, not %d", b.Len(), n))
		}
	}
}

// checkOptionalLen panics unless each buffer has n elements, or is absent.
func checkOptionalLen(n int, buffers ...device.Buffer) {
	for _, b := range buffers {
		if b.Size() > 0 {
			checkLen(n, b)
		}
	}
}

func setAll(values []float32, to float32) {
	for i := range values {
		values[i] = to
	}
}

// replicate fills s with copies of its first n elements.
func replicate[T any](s []T, n int) {
	for n > 0 && n < len(s) {
		n += copy(s[n:], s[:n])
	}
}
