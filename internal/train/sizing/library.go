package sizing

import "github.com/zeroshard/zeroshard/internal/backend/gpu"

// LibraryBytes allows for an MPI that took so much to start, and goes on to touch the memory that it shares with each
// rank of its machine. The figure is coarse, so that one run's least budget holds for the next.
func LibraryBytes(started int64, neighbours int) int64 {
	const growth, perNeighbour, unit = 4 * mebibyte, 4 * mebibyte, 32 * mebibyte
	return ((started+growth)/unit+1)*unit + int64(neighbours)*perNeighbour
}

// GPULibraryBytes allows for NVIDIA's libraries in a process with so many GPUs, which took so much to start. NVRTC,
// cuBLAS and NCCL become resident only as they are used, so theirs is an estimate.
func GPULibraryBytes(started int64, gpus int, nccl bool) int64 {
	const unit, compilerAndBLAS, communicator = 256 * mebibyte, 512 * mebibyte, 256 * mebibyte
	bytes := max(started/unit+1, int64(gpus))*unit + compilerAndBLAS + int64(gpus)*gpu.HostOverhead
	if nccl {
		bytes += int64(gpus) * communicator
	}
	return bytes
}
