// Package cuda is a device on an NVIDIA GPU. Give it to a pool, as Budget.On, and engines and tapes compute there.
//
// It needs Linux, a GPU of compute capability 8.0 or more, and NVIDIA's driver, NVRTC and cuBLAS, which it loads at run
// time. A program that imports it builds with no C compiler, and starts on a machine with none of these.
package cuda

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/backend/gpu/kernels"
)

// A GPU is one that has been opened. Any goroutine may use it.
type GPU struct{ gpu *gpu.GPU }

// Count returns the number of GPUs that this process may use, or an error that says why there is none.
func Count() (int, error) { return gpu.Count() }

// Open starts one of the GPUs, which are numbered from 0. If something is missing, its error says what.
func Open(index int) (*GPU, error) {
	g, err := gpu.Open(index, kernels.Launch)
	if err != nil {
		return nil, err
	}
	return &GPU{g}, nil
}

// Device returns the GPU's memory and processor. Its Host allocates pinned memory.
//
// After any failure but a lack of memory, the device does no more work, and every call that can return that error does.
func (g *GPU) Device() device.Device { return g.gpu.Device() }

// Name returns the product's name, such as "NVIDIA H100 80GB HBM3".
func (g *GPU) Name() string { return g.gpu.Model() }

// Memory returns how many of the GPU's bytes no process holds, and how many it has.
func (g *GPU) Memory() (free, total int64, err error) { return g.gpu.Memory() }

// Close waits for the work queued, and returns the device's first failure. It frees all the memory, the pinned memory
// too, so close pools first.
func (g *GPU) Close() error { return g.gpu.Close() }
