// Package gpu drives one NVIDIA GPU: its memory, its streams, and the launching of kernels written in CUDA C.
// Package kernels has those, and device/cuda joins the two.
//
// Kernels and small uploads are queued on one stream, so memory that is freed can be given out again at once. Other copies
// are transfers: they have a stream for each direction, and fences say what must come after them.
package gpu

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// A GPU is a driver.Driver. Any goroutine may use it.
type GPU struct {
	driver.Allocator // is memory

	cu       *nvidia.Driver
	compiler *nvidia.NVRTC
	blas     blas
	ordinal  int
	handle   int32
	context  nvidia.Context
	arch     string
	self     device.Device

	compute        nvidia.Stream
	transfers      transfers
	memory, pinned *cache
	failure        atomic.Pointer[error]
	closing        sync.Once

	mu   sync.Mutex // is held to queue on the compute stream
	work Work
}

// Count returns the number of GPUs, or why there is none.
func Count() (int, error) {
	cu, err := nvidia.LoadDriver()
	if err != nil {
		return 0, err
	}
	var count int32
	result := cu.Init(0)
	if result == 0 {
		result = cu.DeviceGetCount(&count)
	}
	switch {
	case result == nvidia.NoDevice || result == 0 && count == 0:
		return 0, errors.New("NVIDIA's driver finds no GPU: see nvidia-smi, and CUDA_VISIBLE_DEVICES")
	case result != 0:
		return 0, fmt.Errorf("NVIDIA's driver cannot start: %w", result)
	}
	return int(count), nil
}

// Open starts a GPU, on which launch queues each of package compute's kernels.
func Open(ordinal int, launch func(*Work, driver.Kernel)) (*GPU, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= count {
		return nil, fmt.Errorf("there is no GPU %d: they are numbered from 0 to %d", ordinal, count-1)
	}
	g := &GPU{ordinal: ordinal}
	g.cu, _ = nvidia.LoadDriver()
	if g.compiler, err = nvidia.LoadNVRTC(); err != nil {
		return nil, err
	}
	if g.blas.BLAS, err = nvidia.LoadBLAS(); err != nil {
		return nil, err
	}
	if err := g.retainContext(); err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", g.Name(), err)
	}
	g.memory, g.pinned = newCache(deviceSlack, g.allocate, g.free), newCache(hostSlack, g.pin, g.unpin)
	g.Allocator = g.memory
	g.self = device.Device(driver.NewHandle(g, hostMemory{g.pinned, g}))
	g.work = Work{gpu: g, launch: launch, modules: map[*Source]*module{}}
	err = g.Do(func() error {
		if err := g.cu.StreamCreate(&g.compute, nvidia.StreamNonBlocking).Err(); err != nil {
			return err
		}
		return cmp.Or(g.transfers.open(g.cu), g.work.staging.open(g), g.work.results.open(g), g.blas.open(g))
	})
	if err != nil {
		_ = g.Close() // It has the same error.
		return nil, err
	}
	return g, nil
}

// retainContext joins the context that all libraries in a process share.
func (g *GPU) retainContext() error {
	var major, minor int32
	if err := cmp.Or(
		g.cu.DeviceGet(&g.handle, int32(g.ordinal)),
		g.cu.DeviceGetAttribute(&major, nvidia.CapabilityMajor, g.handle),
		g.cu.DeviceGetAttribute(&minor, nvidia.CapabilityMinor, g.handle),
	).Err(); err != nil {
		return err
	}
	if major < 8 { // cuBLAS has no bfloat16 before that
		return fmt.Errorf("its compute capability is %d.%d, and the least that will do is 8.0", major, minor)
	}
	g.arch = fmt.Sprintf("sm_%d%d", major, minor)
	return g.cu.PrimaryCtxRetain(&g.context, g.handle).Err()
}

// Of returns the GPU that a device is, if it is one.
func Of(d device.Device) (g *GPU, ok bool) {
	g, ok = driver.Handle(d).Driver().(*GPU)
	return g, ok
}

// Device returns g as other packages know it.
func (g *GPU) Device() device.Device { return g.self }

// Name implements driver.Driver.
func (g *GPU) Name() string { return fmt.Sprint("cuda:", g.ordinal) }

// Model returns the product's name.
func (g *GPU) Model() string {
	var name [256]byte
	_ = g.cu.DeviceGetName(&name[0], int32(len(name)-1), g.handle)
	return nvidia.String(&name[0])
}

// Do calls f in the GPU's context, unless the GPU has failed. If f fails, so has the GPU, for good: whatever was queued
// later would read values that are missing.
func (g *GPU) Do(f func() error) error {
	if g.failure.Load() == nil {
		g.fail(g.inContext(f))
	}
	return g.Failure()
}

// Failure implements driver.Fallible.
func (g *GPU) Failure() error {
	if err := g.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (g *GPU) fail(cause error) {
	if cause != nil {
		g.failure.CompareAndSwap(nil, new(fmt.Errorf("%s: %w", g.Name(), cause)))
	}
}

// inContext keeps the goroutine on one thread, since that is what a context belongs to.
func (g *GPU) inContext(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := g.cu.CtxPushCurrent(g.context).Err(); err != nil {
		return err
	}
	defer g.cu.CtxPopCurrent(new(nvidia.Context))
	return f()
}

// Wait implements driver.Driver.
func (g *GPU) Wait() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	all, _ := g.transfers.progress()
	g.Follow(all)
	err := g.Do(g.work.finish)
	if err == nil {
		g.transfers.haveEnded(all)
	}
	return err
}

// Close waits for the work queued, and returns the GPU's first failure. Memory that is still allocated must not be used.
func (g *GPU) Close() (err error) {
	g.closing.Do(func() {
		err = g.Wait()
		g.fail(errors.New("it is closed"))
		g.mu.Lock()
		defer g.mu.Unlock()
		_ = g.inContext(func() error { // Nothing could be done about a failure to tidy up.
			_ = g.cu.StreamSynchronize(g.compute) // Wait does not, after a failure.
			g.transfers.close(g.cu)
			g.work.close()
			g.blas.close()
			g.memory.close()
			g.pinned.close()
			g.cu.StreamDestroy(g.compute)
			return nil
		})
		g.cu.PrimaryCtxRelease(g.handle)
	})
	return err
}

// UUIDs returns that of each GPU, without starting any. Unlike a GPU's number, it is the same in every process.
func UUIDs() ([]string, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	cu, _ := nvidia.LoadDriver()
	uuids := make([]string, count)
	for i := range uuids {
		var handle int32
		var uuid [16]byte
		if err := cmp.Or(cu.DeviceGet(&handle, int32(i)), cu.DeviceGetUUID(&uuid, handle)).Err(); err != nil {
			return nil, fmt.Errorf("cannot identify GPU %d: %w", i, err)
		}
		uuids[i] = hex.EncodeToString(uuid[:])
	}
	return uuids, nil
}
