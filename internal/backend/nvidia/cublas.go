package nvidia

import (
	"fmt"
	"sync"
)

// A BLASHandle belongs to the context in which it was made, and to one thread at a time.
type BLASHandle uintptr

// The constants of cuBLAS.
const (
	AsStored   = 0 // CUBLAS_OP_N
	Transposed = 1 // CUBLAS_OP_T

	RealFloat32  = 0  // CUDA_R_32F
	RealFloat16  = 2  // CUDA_R_16F
	RealBFloat16 = 14 // CUDA_R_16BF

	SumInFloat32       = 68 // CUBLAS_COMPUTE_32F
	NoNarrowReductions = 16 // CUBLAS_DEFAULT_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
	AnyAlgorithm       = -1 // CUBLAS_GEMM_DEFAULT
)

// BLAS is cuBLAS, whose matrices are column-major. A uintptr is an Address.
type BLAS struct {
	GetStatusString func(s BLASStatus) string                           `c:"cublasGetStatusString"`
	Create          func(h *BLASHandle) BLASStatus                      `c:"cublasCreate_v2"`
	Destroy         func(h BLASHandle) BLASStatus                       `c:"cublasDestroy_v2"`
	SetStream       func(h BLASHandle, s Stream) BLASStatus             `c:"cublasSetStream_v2"`
	SetWorkspace    func(h BLASHandle, at uintptr, n uint64) BLASStatus `c:"cublasSetWorkspace_v2"`
	SetMathMode     func(h BLASHandle, mode int32) BLASStatus           `c:"cublasSetMathMode"`

	GemmStridedBatched func(h BLASHandle, opA, opB int32, m, n, k int64, alpha *float32,
		a uintptr, typeA int32, pitchA, strideA int64,
		b uintptr, typeB int32, pitchB, strideB int64, beta *float32,
		c uintptr, typeC int32, pitchC, strideC int64,
		batch int64, sums, algorithm int32) BLASStatus `c:"cublasGemmStridedBatchedEx_64"`
}

// LoadBLAS loads cuBLAS, once.
func LoadBLAS() (*BLAS, error) { return loadBLAS() }

var loadBLAS = sync.OnceValues(func() (*BLAS, error) { return bindFromToolkit[BLAS]("cuBLAS", "libcublas") })

// A BLASStatus is what a function of cuBLAS returns.
type BLASStatus int32

// Err returns nil for a success.
func (b *BLAS) Err(s BLASStatus) error {
	if s == 0 {
		return nil
	}
	return fmt.Errorf("%s (cuBLAS status %d)", b.GetStatusString(s), s)
}
