package gpu

import (
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// ScratchBytes is the most scratch memory that one launch should take. Larger work is cut into pieces by its shape alone.
const ScratchBytes = 256 << 20

// scratchAlign is as much alignment as cuBLAS can tell.
const scratchAlign = 256

// Work is the compute stream, lent for the queueing of one of package compute's kernels. Its methods return no error:
// a failure abandons the launch, and is the GPU's from then on.
type Work struct {
	gpu     *GPU
	launch  func(*Work, driver.Kernel)
	modules map[*Source]*module
	staging staging
	results results

	scratch  device.Buffer
	used     int             // of scratch
	outgrown []device.Buffer // earlier scratch, which this launch still uses
}

// A launchFailure is the panic that ends a launch.
type launchFailure struct{ error }

// Launch implements driver.Driver.
func (g *GPU) Launch(k driver.Kernel) {
	g.mu.Lock()
	defer g.mu.Unlock()
	w := &g.work
	_ = g.Do(func() (err error) { // The next call that returns an error has it.
		defer func() {
			w.endLaunch()
			switch cause := recover().(type) {
			case nil:
			case launchFailure:
				err = fmt.Errorf("%T: %w", k, cause.error)
			default:
				panic(cause)
			}
		}()
		w.launch(w, k)
		return nil
	})
}

// Must abandons the launch if there is an error.
func (w *Work) Must(err error) {
	if err != nil {
		panic(launchFailure{err})
	}
}

// Scratch returns undefined values, which last until the end of the launch or of the Scoped call around it.
func (w *Work) Scratch(t device.DType, n int) device.Buffer {
	size := n * t.Size()
	lo := (w.used + scratchAlign - 1) / scratchAlign * scratchAlign
	if w.used = lo + size; w.used > w.scratch.Size() {
		// The new one has room for all that came before, so that a launch like this one will fit next time.
		// It grows in few steps, since the old ones are held until the launch ends.
		room := ScratchBytes >> 8
		for room < min(w.used, ScratchBytes) {
			room <<= 4
		}
		larger, err := w.gpu.self.Alloc(device.Byte, max(w.used, room))
		w.Must(err)
		w.scratch, w.outgrown = larger, append(w.outgrown, w.scratch)
	}
	return w.scratch.Slice(lo, w.used).As(t)
}

// Scoped calls body, and takes back the scratch memory that it took.
func (w *Work) Scoped(body func()) {
	defer func(used int) { w.used = used }(w.used)
	body()
}

func (w *Work) endLaunch() {
	for _, b := range w.outgrown {
		w.gpu.self.Free(b)
	}
	w.used, w.outgrown = 0, nil
}

// Clear sets every byte of b to 0.
func (w *Work) Clear(b device.Buffer) {
	if b.Size() > 0 {
		w.Must(w.gpu.cu.MemsetD8Async(w.Address(b), 0, uint64(b.Size()), w.gpu.compute).Err())
	}
}

// Copy copies the bytes of src to dst.
func (w *Work) Copy(dst, src device.Buffer) {
	if dst.Size() != src.Size() {
		panic(fmt.Sprintf("gpu: cannot copy %d bytes to %d", src.Size(), dst.Size()))
	}
	if src.Size() > 0 {
		w.Must(w.gpu.cu.MemcpyDtoDAsync(w.Address(dst), w.Address(src), uint64(src.Size()), w.gpu.compute).Err())
	}
}

// Address returns 0 for an empty buffer, and panics if the buffer is another device's.
func (w *Work) Address(b device.Buffer) nvidia.Address {
	if b.Size() == 0 {
		return 0
	}
	if !w.gpu.self.Holds(b) {
		panic(fmt.Sprintf("gpu: a kernel on %s was given the memory of %v", w.gpu.Name(), b.Device()))
	}
	return nvidia.Address(uintptr(b.UnsafePointer()))
}

func (w *Work) close() {
	for _, m := range w.modules {
		w.gpu.cu.ModuleUnload(m.handle)
	}
}
