package gpu

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// blasWorkspace is the most that NVIDIA recommends for any GPU. Its size has a say in the order of sums, so it is fixed.
const blasWorkspace = 32 << 20

// blas is cuBLAS on the compute stream. Unless it is asked to, it uses neither TF32 nor atomics.
type blas struct {
	*nvidia.BLAS
	handle nvidia.BLASHandle
	seen   map[product]bool
}

func (b *blas) open(g *GPU) error {
	if err := b.Err(b.Create(&b.handle)); err != nil {
		return fmt.Errorf("cuBLAS cannot start, as when memory is short: %w", err)
	}
	workspace := g.Allocate(blasWorkspace)
	if workspace == nil {
		return errors.New("there is no memory left for cuBLAS")
	}
	return b.Err(cmp.Or(
		b.SetStream(b.handle, g.compute), // first, since it forgets the workspace
		b.SetWorkspace(b.handle, uintptr(nvidia.AddressOf(workspace)), blasWorkspace),
		b.SetMathMode(b.handle, nvidia.NoNarrowReductions),
	))
}

func (b *blas) close() {
	if b.handle != 0 {
		b.Destroy(b.handle)
	}
}

// Dense is a row-major matrix. If Transposed is set, it stands for its transpose.
type Dense struct {
	Data       device.Buffer
	Rows, Cols int
	Transposed bool
}

// T returns the transpose.
func (d Dense) T() Dense {
	d.Transposed = !d.Transposed
	return d
}

// Aligned reports whether a buffer starts where Multiply needs it to, as scratch memory does. cuBLAS chooses its
// algorithm by alignment, so it is always shown the same.
func (w *Work) Aligned(b device.Buffer) bool { return w.Address(b)%scratchAlign == 0 }

var blasTypes = map[device.DType]int32{
	device.Float32: nvidia.RealFloat32, device.BFloat16: nvidia.RealBFloat16, device.Float16: nvidia.RealFloat16,
}

// Multiply sets c to the product of a and b, or adds that to it. None is empty. The factors have one type, and c has that
// or float32. Sums are in float32, in an order that depends on types and on all of the shapes.
func (w *Work) Multiply(c, a, b Dense, add bool) {
	if c.Transposed {
		c, a, b = c.T(), b.T(), a.T()
	}
	if !w.Aligned(a.Data) || !w.Aligned(b.Data) || !w.Aligned(c.Data) {
		panic("gpu: an operand of a product is not aligned")
	}
	depth, opA, opB := a.Cols, int32(nvidia.AsStored), int32(nvidia.AsStored)
	if a.Transposed {
		depth, opA = a.Rows, nvidia.Transposed
	}
	if b.Transposed {
		opB = nvidia.Transposed
	}
	p := product{
		opA: opA, opB: opB, factors: blasTypes[a.Data.DType()], result: blasTypes[c.Data.DType()],
		rows: int64(c.Rows), cols: int64(c.Cols), depth: int64(depth),
	}
	if add {
		p.beta = 1
	}
	lib, alpha := &w.gpu.blas, float32(1)
	queue := func() error { // Read by columns, each matrix is its transpose, so the factors change places.
		return lib.Err(lib.GemmStridedBatched(lib.handle, p.opB, p.opA, p.cols, p.rows, p.depth, &alpha,
			uintptr(w.Address(b.Data)), blasTypes[b.Data.DType()], int64(b.Cols), int64(b.Rows*b.Cols),
			uintptr(w.Address(a.Data)), p.factors, int64(a.Cols), int64(a.Rows*a.Cols), &p.beta,
			uintptr(w.Address(c.Data)), p.result, p.cols, p.rows*p.cols,
			1, nvidia.SumInFloat32, nvidia.AnyAlgorithm))
	}
	if lib.firstUse(p) {
		w.Must(w.gpu.synchronizing(queue))
	} else {
		w.Must(queue())
	}
}

// A product is all by which cuBLAS chooses its kernels.
type product struct {
	opA, opB, factors, result int32
	rows, cols, depth         int64
	beta                      float32
}

// firstUse reports whether a product may be the first of its kind, for which cuBLAS may have to load a kernel.
func (b *blas) firstUse(p product) bool {
	const most = 1 << 12
	if b.seen[p] {
		return false
	}
	if b.seen == nil || len(b.seen) == most {
		b.seen = map[product]bool{}
	}
	b.seen[p] = true
	return true
}
