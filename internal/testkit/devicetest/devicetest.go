// Package devicetest has devices that keep the engine, the pool and ops honest in tests.
package devicetest

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"reflect"
	"sync"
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
	d.self = device.Device(driver.NewHandle(d, checked(t)))
	t.Cleanup(func() { _ = d.Wait() })
	return d.self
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

// opaque is a driver.Driver whose stream is a list of work put off for as long as it may be.
type opaque struct {
	self   device.Device
	memory memory.Allocator

	mu     sync.Mutex
	stream []func()
	done   uint64
}

func (d *opaque) Name() string { return "opaque" }

func (d *opaque) Allocate(size int) []byte {
	b := d.memory.Allocate(size)
	for i := range b {
		b[i] = 0xff // NaN in every floating type
	}
	return b
}

func (d *opaque) Free(b []byte) { d.queue(func() { d.memory.Free(b) }) }

func (d *opaque) Launch(k driver.Kernel) {
	d.checkBuffers(reflect.ValueOf(k), fmt.Sprintf("%T", k))
	d.queue(k.Run)
}

func (d *opaque) Upload(dst, src []byte) error { return d.Copy(dst, bytes.Clone(src)) }

func (d *opaque) Download(dst, src []byte) error { return cmp.Or(d.Copy(dst, src), d.Wait()) }

func (d *opaque) Copy(dst, src []byte) error {
	d.queue(func() { copy(dst, src) })
	return nil
}

// Transfer numbers its fence by the place in the one stream.
func (d *opaque) Transfer(way driver.Lane, dst, src []byte, _ driver.Fence) (end driver.Fence, _ error) {
	end[way] = d.queue(func() { copy(dst, src) })
	return end, nil
}

func (d *opaque) Fence() driver.Fence { return driver.Fence{} }
func (d *opaque) Follow(driver.Fence) {}

// queue returns how much work there has been, this included.
func (d *opaque) queue(work func()) uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stream = append(d.stream, work)
	return d.done + uint64(len(d.stream))
}

func (d *opaque) Wait() error { return d.Await(driver.Fence{math.MaxUint64}) }

func (d *opaque) Await(f driver.Fence) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for ; len(d.stream) > 0 && d.done < max(f[driver.Up], f[driver.Down]); d.done++ {
		d.stream[0]()
		d.stream = d.stream[1:]
	}
	return nil
}

// checkBuffers panics if a buffer anywhere among v's exported fields is not this device's.
func (d *opaque) checkBuffers(v reflect.Value, path string) {
	if !v.CanInterface() {
		return
	}
	if b, ok := reflect.TypeAssert[device.Buffer](v); ok {
		if b.Size() > 0 && !d.self.Holds(b) {
			panic(fmt.Sprintf("opaque device: %s is another device's memory (%v)", path, b.Device()))
		}
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			d.checkBuffers(value, path+"."+field.Name)
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			d.checkBuffers(v.Index(i), path)
		}
	default:
	}
}
